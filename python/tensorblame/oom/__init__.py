"""Why a recorded run ran out of memory, and what would help."""
