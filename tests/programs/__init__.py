"""The programs that the tests record."""
