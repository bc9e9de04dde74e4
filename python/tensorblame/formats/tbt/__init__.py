"""tensorblame's own trace files."""
