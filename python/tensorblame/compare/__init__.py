"""What changed between two runs, whose code need not be the same."""
