"""The result of checking one thing about a machine."""

from typing import Literal, NamedTuple

Status = Literal["ok", "warning", "failed", "skipped"]


class Check(NamedTuple):
    name: str
    status: Status
    detail: str
    remedy: str = ""
