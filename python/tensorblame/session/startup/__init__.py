"""A folder for PYTHONPATH, by which each Python that a job starts calls tensorblame first."""

import os

FOLDER = os.path.dirname(os.path.abspath(__file__))


def with_startup(path: str | None) -> str:
    """Takes a value of PYTHONPATH."""
    if path and FOLDER in path.split(os.pathsep):
        return path
    return os.pathsep.join(filter(None, [FOLDER, path]))
