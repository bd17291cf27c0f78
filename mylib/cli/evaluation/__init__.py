"""`mylib evaluate`: judging runs by a log of other decisions."""
