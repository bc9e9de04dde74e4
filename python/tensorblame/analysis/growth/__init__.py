"""How memory changes from step to step."""
