"""A file that the user has asked for, and the care that each one gets."""

import errno
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import BinaryIO, cast

from tensorblame.errors import TensorblameError, is_taken_over
from tensorblame.formats.tbt.naming import tagged
from tensorblame.units import MIB

STDOUT = "-"
_BEGINNING = 256
_MOST_IN_MEMORY = 32 * MIB


@dataclass(frozen=True)
class OutputFile:
    name: str
    role: str  # as in "JSON report"
    is_ours: Callable[[bytes], bool]  # by its beginning: only such a file is replaced
    folder: str  # where the command was typed, as the program may move on

    @property
    def path(self) -> str:
        return os.path.join(self.folder, self.name)

    @property
    def is_stdout(self) -> bool:
        return self.name in (STDOUT, "/dev/stdout")

    def for_rank(self, tag: str) -> "OutputFile":
        """The ranks share a pipe or a device, but each has a file of its own."""
        is_special = os.path.exists(self.path) and not os.path.isfile(self.path)
        if self.is_stdout or is_special or os.path.dirname(self.name) in ("/dev", "/dev/fd"):
            return self
        return replace(self, name=tagged(self.name, tag))

    def check(self) -> None:
        """Leaves no mark, as other ranks may be checking the same path."""
        try:
            if not self.is_stdout:
                self._check_path()
        except OSError as error:
            raise self._cannot_write(error) from None

    def write(self, produce: Callable[[BinaryIO], object]) -> None:
        """An old file is touched only once the new content is whole."""
        self.check()  # the program may have put a file of its own there
        try:
            with tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY) as content:
                produce(cast(BinaryIO, content))
                content.seek(0)
                with self._open() as file:
                    shutil.copyfileobj(content, file, MIB)
        except OSError as error:
            if not (self.is_stdout and error.errno == errno.EPIPE):  # the reader has seen enough
                raise self._cannot_write(error) from None

    def _open(self) -> BinaryIO:
        if not self.is_stdout:
            return open(self.path, "wb")
        if is_taken_over(1):
            raise OSError(errno.EBADF, "the program has closed stdout")
        if sys.__stdout__ and not sys.__stdout__.closed:
            sys.__stdout__.flush()
        return open(1, "wb", closefd=False)

    def _check_path(self) -> None:
        try:
            mode = os.stat(self.path).st_mode
        except FileNotFoundError:
            folder = self.path if self.name.endswith(os.sep) else os.path.realpath(self.path)
            tempfile.TemporaryFile(dir=os.path.dirname(folder)).close()
            return
        if stat.S_ISREG(mode) or stat.S_ISDIR(mode):
            with open(self.path, "rb+") as file:
                beginning = file.read(_BEGINNING)
            if beginning and not self.is_ours(beginning):
                raise TensorblameError(
                    f"{self.name} exists and is not a tensorblame {self.role}, "
                    "so it is left as it is"
                )

    def _cannot_write(self, error: OSError) -> TensorblameError:
        return TensorblameError(f"cannot write {self.name}: {error.strerror}")
