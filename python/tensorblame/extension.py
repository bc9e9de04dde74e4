"""Loads the C core, or says why this Python cannot."""

import platform
import sys

from tensorblame.errors import TensorblameError

try:
    import tensorblame._core as core
except ImportError as error:
    raise TensorblameError(
        f"the C core is not built for {platform.python_implementation()} "
        f"{platform.python_version()} on {sys.platform} ({error}). It needs Linux and CPython "
        "3.10 to 3.14 with the GIL; install tensorblame again with the Python that you run."
    ) from None

__all__ = ["core"]
