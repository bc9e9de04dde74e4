"""Small recorded runs and the report that each must give. It needs no torch.

    python tests/corpus/corpus.py add NAME FILE    copies in a trace or snapshot, with its source
    python tests/corpus/corpus.py update           rewrites the reports after an intended change

A trace holds the paths of its files, so record one in a folder whose path may be published.
"""

import lzma
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from tensorblame.formats.opening import open_run
from tensorblame.model.sources import Sources
from tensorblame.report import report_on

HERE = Path(__file__).parent
NAMES = sorted(path.stem for path in (HERE / "traces").iterdir())


def _source_copy(file, fingerprint):
    return HERE / "sources" / f"{Path(file).stem}.{fingerprint:08x}.txt"


def load(name):
    """With the program's source as it was then, and with none of this machine's files."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(lzma.decompress((HERE / "traces" / f"{name}.xz").read_bytes()))
        file.flush()
        trace = open_run(file.name)
    copies = {file: _source_copy(file, crc) for file, crc in trace.info.fingerprints.items()}
    texts = {file: copy.read_text("utf-8") for file, copy in copies.items() if copy.exists()}
    return replace(trace, sources=Sources({}, texts))


def reports(trace):
    """The content of each expected file, by its suffix."""
    report = report_on(trace)
    return {".json": f"{report.to_json()}\n", ".txt": f"{report}\n"}


def expected_file(name, suffix):
    return HERE / "reports" / f"{name}{suffix}"


def update(name):
    for suffix, content in reports(load(name)).items():
        expected_file(name, suffix).write_text(content, "utf-8")


def add(name, path):
    trace = open_run(path)
    for file, fingerprint in trace.info.fingerprints.items():
        if trace.is_users(file) and (content := trace.sources.content(file)):
            _source_copy(file, fingerprint).write_bytes(content)
    (HERE / "traces" / f"{name}.xz").write_bytes(lzma.compress(Path(path).read_bytes()))
    update(name)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["add", name, path]:
            add(name, path)
        case ["update"]:
            for name in NAMES:
                update(name)
        case _:
            sys.exit(__doc__)
