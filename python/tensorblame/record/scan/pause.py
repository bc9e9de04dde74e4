"""Why the program has been paused."""

from enum import IntFlag


class Reason(IntFlag):
    """src/pause/pause.h has the same bits."""

    STEP = 1
    NEW_MODEL = 2
    REFUSAL = 4
    IN_AUTOCAST = 8  # no reason, but a fact about the paused thread
