"""Small tasks that the library registers with gymnasium."""
