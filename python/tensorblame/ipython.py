"""The IPython extension: %%tensorblame, and a post-mortem for each cell that runs out of memory.

The magic does not run the cell. Its line is rewritten into a call that starts recording, so that
IPython runs the rest as it does any cell, `await` included. The report follows when the cell ends.
"""

from importlib import import_module
from typing import Any

from tensorblame.errors import TensorblameError, say
from tensorblame.record.shell import is_inside_cell
from tensorblame.session.conclude import stop_and_diagnose
from tensorblame.session.ownership import Owner, session

_NAME = "tensorblame"
_MAGIC = f"%%{_NAME}"


class _Extension:
    has_side_effects = True  # or a terminal would take the cell as complete after its first line

    def __init__(self, shell: Any) -> None:
        self._shell = shell

    def load(self) -> None:
        self._shell.register_magic_function(self._magic, "cell", _NAME)
        self._shell.input_transformers_cleanup.append(self)
        self._shell.events.register("post_run_cell", self._after_cell)
        session.reserve(Owner.MAGIC)
        session.request_postmortem(Owner.MAGIC)

    def unload(self) -> None:
        del self._shell.magics_manager.magics["cell"][_NAME]
        self._shell.input_transformers_cleanup.remove(self)
        self._shell.events.unregister("post_run_cell", self._after_cell)
        session.cancel_reservation(Owner.MAGIC)
        session.cancel_postmortem(Owner.MAGIC)
        self._report(None)

    def __call__(self, lines: list[str]) -> list[str]:
        """Rewrites the magic's line."""
        words, body = "".join(lines[:1]).split(), "".join(lines[1:])
        if words[:1] != [_MAGIC] or not body:
            return lines
        if body.lstrip().startswith("%%"):  # another cell magic, which counts only on a first line
            body = self._shell.input_transformer_manager.transform_cell(body)
        start = f"get_ipython().run_cell_magic({_NAME!r}, {' '.join(words[1:])!r}, None)\n"
        return [start, *body.splitlines(keepends=True)]

    def _magic(self, line: str, cell: str | None) -> None:
        """Record this cell, and show which object holds the memory that grows, and the fix."""
        if line.strip() and not line.lstrip().startswith("#"):
            usage_error = import_module("IPython.core.error").UsageError
            raise usage_error(f"{_MAGIC} takes no arguments. Put the code on the lines below it.")
        try:
            if not session.recording_of(Owner.MAGIC):
                session.start_with_children(Owner.MAGIC)
        except TensorblameError as error:
            say(f"tensorblame: {error} The cell runs without a report.")
        if cell:  # only when a program calls run_cell_magic() itself
            self._shell.ex(self._shell.transform_cell(cell))

    def _after_cell(self, result: Any) -> None:
        if not is_inside_cell():  # magics such as %%capture run a cell within a cell
            self._report(result and result.error_in_exec)

    def _report(self, error: BaseException | None) -> None:
        recording = session.recording_of(Owner.MAGIC) or session.postmortem_for(error)
        if not recording:
            return
        try:
            if report := stop_and_diagnose(recording, error):
                data, about = self._shell.display_formatter.format(report, exclude={"text/plain"})
                self._shell.display_pub.publish({**data, "text/plain": str(report)}, about)
        finally:
            session.release(recording)


_loaded: list[_Extension] = []


def load(shell: Any) -> None:
    if not _loaded:
        _loaded.append(_Extension(shell))
        _loaded[0].load()


def unload() -> None:
    if _loaded:
        _loaded.pop().unload()
