"""Find NVIDIA's headers and libraries in the wheels beside torch, without importing torch."""

import importlib.util
import re
from pathlib import Path


class MissingWheelError(Exception):
    """This environment does not have PyPI's CUDA build of torch."""


class Wheels:
    """CUDA 13 wheels share nvidia/cu13; CUDA 12 wheels have a folder each."""

    def __init__(self):
        spec = importlib.util.find_spec("torch")
        if spec is None or spec.origin is None:
            raise MissingWheelError("torch is not installed")
        torch = Path(spec.origin).parent
        version = (torch / "version.py").read_text()
        cuda = re.search(r"^cuda\b.*= ['\"](\d+)\.", version, re.MULTILINE)
        if cuda is None:
            raise MissingWheelError(f"{torch} is not a CUDA build of torch")
        self.cuda_major = int(cuda[1])
        self._root = torch.parent / "nvidia"

    def header(self, name):
        return self._find(f"include/{name}")

    def library(self, stem):
        """The file lib<stem>.so.<major>, whose name is also its soname."""
        return self._find(f"lib/lib{stem}.so.*")

    def include_flags(self):
        headers = ["cuda.h", "cupti.h", "cublasLt.h"]
        folders = dict.fromkeys(self.header(name).parent for name in headers)
        flags = [flag for folder in folders for flag in ("-isystem", str(folder))]
        return [*flags, "-isystem", str(Path(__file__).resolve().parent / "include")]

    def _find(self, pattern):
        found = list(self._root.glob(f"cu{self.cuda_major}/{pattern}")) or [
            path
            for path in self._root.glob(f"*/{pattern}")
            if not re.fullmatch(r"cu\d+", path.parents[1].name)
        ]
        if not found:
            raise MissingWheelError(f"no wheel under {self._root} has {pattern}")
        return min(found, key=lambda path: (len(path.name), path))
