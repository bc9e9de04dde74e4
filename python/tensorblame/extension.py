"""Loads the C core, or says why this Python cannot."""

import sys

from tensorblame.errors import TensorblameError


def _this_python() -> str:
    import platform
    import sysconfig

    build = "free-threaded " if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
    bits = sys.maxsize.bit_length() + 1
    libc = " without glibc" if sys.platform == "linux" and platform.libc_ver()[0] != "glibc" else ""
    return (
        f"{build}{platform.python_implementation()} {platform.python_version()} "
        f"on {bits}-bit {sys.byteorder}-endian {sys.platform}{libc}"
    )


if sys.version_info[:3] == (3, 11, 0):  # CPython's gh-99729
    raise TensorblameError(
        "CPython 3.11.0 leaves frames on the stack as it frees them, so a heap scan could crash "
        "the job. Use 3.11.1 or later. `tensorblame explain` works as it is."
    )

try:
    import tensorblame._core as core
except ImportError as error:
    raise TensorblameError(
        f"the C core is not built for {_this_python()} ({error}). It needs Linux and CPython 3.10 "
        "to 3.14, with the GIL and glibc, on a 64-bit little-endian machine. If you have those, "
        "install tensorblame again with the Python that you run. `tensorblame explain` works "
        "without it."
    ) from None

__all__ = ["core"]
