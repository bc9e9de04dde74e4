"""The rules on memory that grows."""
