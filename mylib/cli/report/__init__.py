"""`mylib report`: runs grouped by task and settings, and compared across seeds at equal steps."""
