"""Reads the traces of a job's processes. One that is odd must not cost the user the others."""

from collections.abc import Callable

from tensorblame.errors import TensorblameError
from tensorblame.formats.opening import is_snapshot
from tensorblame.job.members import Member, News, member_of
from tensorblame.model.trace import Trace
from tensorblame.redact.messages import describe_fault


def read_member(path: str, read: Callable[[str], Trace], news: News) -> Member | str:
    """Or else why it cannot be read."""
    try:
        trace = read(path)
        if trace.damage and not trace.info.python and not is_snapshot(path):
            return f"{path} is cut off or damaged before it says whose it is"
        return member_of(path, trace, news=news)
    except TensorblameError as error:
        return str(error)
    except Exception as fault:
        return f"{path} could not be diagnosed: {describe_fault(fault)}"
