"""What can set one rank apart from the others. wording/ranks.py has the sentence for each."""

from typing import Literal, NamedTuple

DifferenceCode = Literal[
    "damaged", "ran-out", "error", "killed", "running", "leak", "problem", "peak", "steps"
]


class Difference(NamedTuple):
    code: DifferenceCode
    holder: str | None = None
    own: int = 0  # bytes or steps
    median: int = 0
