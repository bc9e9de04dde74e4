"""A snapshot's stacks as frames, and whose code each file is, judged by its path alone."""

import re
from collections.abc import Iterable, Sequence

from tensorblame.model.frame_roles import NO_PYTHON_STACK
from tensorblame.model.origin import Origin
from tensorblame.model.trace import Frame

Place = tuple[str, str, int]  # file, function, line

_MOST_FRAMES = 256
_LONGEST_NAME = 500
_MOST_LIBRARY_FOLDERS = 64

_NATIVE_FILE = re.compile(r"(?:^(?:\?\?|<invalid>)?|\.(?:c|cc|cpp|cxx|cu|cuh|h|hpp|inl|tcc|S|o))$")
_LIBRARY_FOLDER = re.compile(
    r""" .*? / (?:site|dist)-packages/
       | .*? /lib(?:64)?/python\d\.\d+t?/
       | [A-Za-z]:/ (?:.*?/)? (?i: python | conda | forge | envs/ ) [^/]* /[Ll]ib/
       | (?:.*?/)? torch/ (?= (?:nn/modules|optim|autograd|cuda)/ | _tensor\.py )  # a checkout
       | .*? /torchinductor_
       | <frozen\  | <eval_with_key> """,
    re.VERBOSE,
)


def python_place(file: str, function: str, line: int) -> Place | None:
    """None for a frame of C or C++. Windows paths get forward slashes."""
    file = file[:_LONGEST_NAME]
    if line <= 0 or not function or _NATIVE_FILE.search(file):
        return None
    return file.replace("\\", "/"), function[:_LONGEST_NAME], line


def origin_rules(files: Iterable[str]) -> list[tuple[str, int]]:
    folders = dict.fromkeys(found[0] for found in map(_LIBRARY_FOLDER.match, files) if found)
    return [(folder, Origin.LIBRARY) for folder in list(folders)[:_MOST_LIBRARY_FOLDERS]]


class Stacks:
    """Equal stacks are one object."""

    def __init__(self) -> None:
        self.empty = Frame(NO_PYTHON_STACK, "", 0, None)
        self._frames: dict[tuple[Place, Frame | None], Frame] = {}

    @property
    def files(self) -> list[str]:
        return list(dict.fromkeys(frame.file for frame in self._frames.values()))

    def of(self, places: Sequence[Place]) -> Frame:
        """The places are innermost first."""
        frame = None
        for place in reversed(places[:_MOST_FRAMES]):
            key = place, frame
            frame = self._frames.get(key) or self._frames.setdefault(key, Frame(*place, frame))
        return frame or self.empty

    def __len__(self) -> int:
        return len(self._frames)
