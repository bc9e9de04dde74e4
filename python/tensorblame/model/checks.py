"""The result of checking one thing about a machine."""

from typing import Literal, NamedTuple

# A warning is a limit of this machine that the user need not, or cannot, remove.
Status = Literal["ok", "warning", "failed", "skipped"]


class Check(NamedTuple):
    name: str
    status: Status
    detail: str
    remedy: str = ""
