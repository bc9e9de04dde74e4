"""Runs inside the user's program. No other part of tensorblame imports torch."""
