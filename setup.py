"""Builds the C core. All other settings are in pyproject.toml."""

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

core = Extension(
    "tensorblame._core",
    sources=sorted(map(str, Path("src").rglob("*.c"))),
    depends=sorted(map(str, Path("src").rglob("*.h"))),
    include_dirs=["src"],
    define_macros=[("_GNU_SOURCE", "1")],
    libraries=["dl", "pthread"],
    extra_compile_args=[
        "-std=c11",
        "-fvisibility=hidden",
        "-Werror=implicit-function-declaration",
        *code_flags,
    ],
    extra_link_args=code_flags,
)

setup(ext_modules=[core] if supported else [])
