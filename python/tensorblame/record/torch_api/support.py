"""Which PyTorch versions can be recorded. It reads only `torch.__version__`, so that an
unsupported one gets a plain message before anything else of it is touched."""

import contextlib
import re
import sys
from collections.abc import Iterator

from tensorblame.errors import TensorblameError

OLDEST = (2, 4)


def torch_version() -> str:
    return str(getattr(sys.modules["torch"], "__version__", "of an unknown version"))


def torch_release() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", torch_version())[:2]))


def unsupported(reason: object) -> TensorblameError:
    return TensorblameError(f"PyTorch {torch_version()} is not supported: {reason}")


@contextlib.contextmanager
def importing_torch_api() -> Iterator[None]:
    if () < torch_release() < OLDEST:
        oldest = ".".join(map(str, OLDEST))
        raise TensorblameError(f"PyTorch {torch_version()} is too old: {oldest} or newer is needed")
    try:
        yield
    except (ImportError, AttributeError, KeyError) as error:
        raise unsupported(repr(error)) from None
