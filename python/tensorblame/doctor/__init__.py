"""`tensorblame doctor`: what can be captured on this machine."""
