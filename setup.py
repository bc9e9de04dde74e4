"""Builds the C core. All other settings are in pyproject.toml."""

import platform
import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup

supported = (
    sys.platform == "linux"
    and platform.python_implementation() == "CPython"
    and not sysconfig.get_config_var("Py_GIL_DISABLED")
)
if not supported:
    sys.exit(
        "tensorblame needs Linux and CPython 3.10 to 3.14 with the GIL. "
        f"This is {platform.python_implementation()} {sys.version.split()[0]} on {sys.platform}."
    )

core = Extension(
    "tensorblame._core",
    sources=sorted(map(str, Path("src").rglob("*.c"))),
    depends=sorted(map(str, Path("src").rglob("*.h"))),
    include_dirs=["src"],
    define_macros=[("_GNU_SOURCE", "1")],
    libraries=["dl", "pthread"],
    # PyTorch's exceptions unwind through the allocator hooks, hence -fexceptions.
    extra_compile_args=["-std=c11", "-O2", "-flto=auto", "-fexceptions", "-fvisibility=hidden"],
    extra_link_args=["-O2", "-flto=auto", "-fexceptions"],
)

setup(ext_modules=[core])
