"""Builds the C core and the guard. All other settings are in pyproject.toml."""

import os
import platform
import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup

# Elsewhere the package installs without its core. `explain` works, and the rest says what it needs.
supported = (
    not os.environ.get("TENSORBLAME_NO_CORE")
    and sys.platform == "linux"
    and platform.libc_ver()[0] == "glibc"
    and platform.python_implementation() == "CPython"
    and sys.version_info < (3, 15)
    and not sysconfig.get_config_var("Py_GIL_DISABLED")
    and sys.maxsize > 2**32
    and sys.byteorder == "little"
)

code_flags = [
    "-O2",
    "-flto=auto",  # an event runs through many files, and must become one function
    "-fexceptions",  # PyTorch's exceptions unwind through the allocator hooks
    "-fno-plt",
    "-fno-tree-vectorize",  # wide loads of fields just stored one by one would stall
]


def files(pattern: str, *, of_guard: bool) -> list[str]:
    paths = Path("src").rglob(pattern)
    return sorted(str(path) for path in paths if (path.parent.name == "guard") == of_guard)


common = {
    "include_dirs": ["src"],
    "define_macros": [("_GNU_SOURCE", "1")],
    "libraries": ["dl", "pthread"],
}
language_flags = ["-std=c11", "-fvisibility=hidden", "-Werror=implicit-function-declaration"]

core = Extension(
    "tensorblame._core",
    sources=files("*.c", of_guard=False),
    depends=files("*.h", of_guard=False),
    extra_compile_args=[*language_flags, *code_flags],
    extra_link_args=code_flags,
    **common,
)

# No module, but a library that `fit` preloads into any program. So it must not link Python.
guard = Extension(
    "tensorblame._guard",
    sources=files("*.c", of_guard=True),
    depends=files("*.h", of_guard=True),
    extra_compile_args=[*language_flags, "-O2", "-U_FORTIFY_SOURCE", "-fno-lto"],
    **common,
)

setup(ext_modules=[core, guard] if supported else [])
