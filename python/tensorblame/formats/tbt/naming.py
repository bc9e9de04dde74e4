"""The names of a rank's files: run.tbt becomes run.rank3.tbt, and run.rank3.2.tbt on a restart."""

import os
import re

TRACE_SUFFIX = ".tbt"

_RANK = re.compile(r"(?<![a-z])rank[-_]?([0-9]{1,9})", re.IGNORECASE)


def tagged(path: str, tag: str) -> str:
    if not tag:
        return path
    stem, extension = os.path.splitext(path)
    return f"{stem}.{tag}{extension}"


def split_at_rank(path: str) -> tuple[str, int | None]:
    """What comes before the rank in a file's name, and the rank."""
    matches = list(_RANK.finditer(os.path.basename(path)))
    if not matches:
        return path, None
    return matches[-1].string[: matches[-1].start()], int(matches[-1][1])


def program_name(target: str) -> str:
    """Of a script, a folder or a module, to begin the name of its trace."""
    return os.path.basename(target.rstrip("/")).removesuffix(".py").lstrip("-") or "python"
