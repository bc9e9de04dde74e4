"""The rules on memory that is held or misplaced, and does not grow."""
