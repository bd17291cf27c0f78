"""Methods that copy recorded behaviour."""
