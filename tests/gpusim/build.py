"""Build the simulator for this interpreter's torch, unless cached, and print its LD_PRELOAD."""

import fcntl
import hashlib
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from elf import exported_functions
from facades import callback_names, describe_facades
from wheels import MissingWheelError, Wheels

HERE = Path(__file__).resolve().parent
CACHE = HERE.parents[1] / "build" / "gpusim"
FLAGS = ["-std=c11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-fPIC", "-shared"]


def cache_key(wheels):
    digest = hashlib.sha256()
    for source in sorted([*HERE.glob("*.py"), *HERE.rglob("*.[ch]")]):
        digest.update(source.read_bytes())
    for stem in ("cudart", "cupti", "cublas", "nccl"):
        library = wheels.library(stem)
        digest.update(f"{library} {library.stat().st_size} {library.stat().st_mtime_ns}".encode())
    return f"cu{wheels.cuda_major}-{digest.hexdigest()[:16]}"


def compile_library(output, soname, *arguments):
    compiler = shlex.split(os.environ.get("CC", "cc"))
    subprocess.run(
        [*compiler, *FLAGS, f"-Wl,-soname,{soname}", "-o", output, *arguments],
        stdout=sys.stderr,
        check=True,
    )
    return output


def build_core(wheels, folder):
    for domain in ("driver", "runtime"):
        rows = [f"{domain.upper()}_CALLBACK({name})\n" for name in callback_names(wheels, domain)]
        (folder / f"{domain}_callbacks.inc").write_text("".join(rows))
    nccl = re.search(r"#define NCCL_VERSION_CODE (\d+)", wheels.header("nccl.h").read_text())
    return compile_library(
        folder / "libgpusim.so",
        "libgpusim.so",
        *["-O1", "-g", "-Wl,-Bsymbolic", "-Wl,-z,defs", f"-DNCCL_VERSION_CODE={nccl[1]}"],
        *[*wheels.include_flags(), f"-I{folder}"],
        *sorted(HERE.glob("src/*.c")),
        *["-pthread", "-ldl"],
    )


def build_facade(facade, core):
    source = core.with_name(f"{facade.name}.c")
    source.write_text(facade.source(simulated=exported_functions(core)))
    link = ["-Wl,--no-as-needed", core]
    if facade.versioned:
        versions = source.with_suffix(".map")
        versions.write_text(f"{facade.soname} {{ global: *; }};\n")
        link.append(f"-Wl,--version-script={versions}")
    # Not named after the soname: on seeing "libcudart.so" among its mappings, torch loads all
    # of the real libraries as well, which only costs time.
    output = core.with_name(f"gpusim-{facade.name}.so")
    return compile_library(output, facade.soname, source, *link)


def libraries(wheels):
    folder = CACHE / cache_key(wheels)
    if re.search(r"[\s:]", str(folder)):
        sys.exit(f"gpusim: LD_PRELOAD cannot name a path with a space or colon: {folder}")
    listing = folder / "preload"  # appears last and at once, so it marks a finished build
    if not listing.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with open(folder / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not listing.exists():
                core = build_core(wheels, folder)
                built = [core, *(build_facade(each, core) for each in describe_facades(wheels))]
                draft = listing.with_suffix(".draft")
                draft.write_text("\n".join(library.name for library in built))
                draft.rename(listing)
    return [folder / name for name in listing.read_text().split()]


if __name__ == "__main__":
    try:
        print(*libraries(Wheels()), sep=":")
    except (MissingWheelError, FileNotFoundError) as error:
        sys.exit(f"gpusim: {error}")
    except subprocess.CalledProcessError:
        sys.exit("gpusim: the simulator did not compile")
