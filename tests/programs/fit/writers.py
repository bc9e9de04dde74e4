"""Scripts that change files in all the usual ways, and check that they see their own changes.

`prepare_NAME` makes the user's files for NAME. None needs torch.
"""

import contextlib
import ctypes
import fcntl
import os
import sqlite3
import subprocess
import tempfile
from pathlib import Path

from programs import main

OLD = "a week of training"
HUGE = 8 << 30  # in files that are mostly holes


def shell(command, **options):
    subprocess.run(command, shell=True, check=True, **options)


def bytes_copied():
    files = Path(os.environ["TENSORBLAME_PROBE"], "files").iterdir()
    return sum(file.stat().st_size for file in files)


def by_shell():
    shell(
        """set -ex
        echo new > made; cp -p made last.pt; cmp made last.pt
        echo more >> log.txt; grep -q 'a week of trainingmore' log.txt
        sed -i s/week/day/ config.json; grep -q day config.json
        mv made best.pt; grep -q new best.pt; test ! -e made
        ln runs/old/state.json hard; echo new > hard
        ln -s nowhere dangling; echo new > dangling
        mkdir -p a/b; touch a/b/c; mv a runs/moved; mkfifo pipe; mktemp -p .; mktemp -dp .
        mkdir gone; touch gone/file; rm -r gone
        rm empty; rmdir hollow; echo new > empty
        echo gone > /dev/null; echo seen > /dev/stderr
        """
    )


def without_the_environment():
    shell("echo new > last.pt", env={})
    shell("env -i /bin/sh -c 'echo new > best.pt'")
    os.waitpid(os.posix_spawn("/bin/sh", ["sh", "-c", "echo new > log.txt"], {}), 0)
    os.environ.clear()
    assert os.system("echo new > config.json") == 0
    for name in ("last.pt", "best.pt", "log.txt", "config.json"):
        assert Path(name).read_text() == "new\n"


def by_each_exec():
    libc, words = ctypes.CDLL(None), (b"sh", b"-c", b"echo $KEPT >> log.txt")
    given = (ctypes.c_char_p * 2)(b"KEPT=given", None)
    calls = (
        lambda: libc.execl(b"/bin/sh", *words, None),
        lambda: libc.execlp(b"sh", *words, None),
        lambda: libc.execle(b"/bin/sh", *words, None, given),
        lambda: os.execve(os.open("/bin/sh", os.O_RDONLY), words, {"KEPT": "given"}),
    )
    os.environ.clear()
    os.environ["KEPT"] = "own"
    for call in calls:
        if not (child := os.fork()):
            os._exit(call())
        assert os.waitpid(child, 0)[1] == 0
    assert Path("log.txt").read_text() == f"{OLD}own\nown\ngiven\ngiven\n"


def in_place():
    import numpy

    with open("last.pt", "r+") as file:
        file.write("A")
    os.write(os.open("best.pt", os.O_WRONLY), b"A")
    numpy.memmap("log.txt", mode="r+")[0] = ord("A")
    for name in ("last.pt", "best.pt", "log.txt"):
        assert Path(name).read_text() == OLD.capitalize()
    numpy.zeros(3, "u1").tofile("config.json")
    os.truncate("runs/old/state.json", 3)
    assert os.path.getsize("config.json") == os.path.getsize("runs/old/state.json") == 3
    with contextlib.suppress(OSError):  # a folder that is not empty is not replaced
        os.rename(tempfile.mkdtemp(dir="."), "runs")
    Path("runs/old/state.json").write_text("new")


def prepare_by_tools():
    Path("main.c").write_text("int main(void) { return 0; }")
    shell("git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm first")


def by_tools():
    shell("git rev-parse HEAD && touch last.pt && git status && cc main.c -o built && ./built")


def _study(journal):
    database = sqlite3.connect("study.db", isolation_level=None)
    database.executescript(
        f"pragma journal_mode={journal}; create table trials(loss); insert into trials values (1)"
    )
    return database


def prepare_by_sqlite():
    _study("delete").close()


def by_sqlite():
    for count in (2, 3):
        with contextlib.closing(sqlite3.connect("study.db")) as database:
            database.execute("insert into trials values (2)")
            assert [name for name in os.listdir() if name.startswith("study.db-")] == []
            database.commit()
            assert database.execute("select count(*) from trials").fetchone() == (count,)


def prepare_by_sqlite_after_a_crash():
    """All its data is in study.db-wal, which SQLite deletes once it has applied it."""
    _database = _study("wal")
    os._exit(0)


def by_sqlite_after_a_crash():
    for count in (2, 3):
        with contextlib.closing(sqlite3.connect("study.db", isolation_level=None)) as database:
            database.execute("insert into trials values (2)")
            assert database.execute("select count(*) from trials").fetchone() == (count,)


def prepare_by_huge_sqlite():
    prepare_by_sqlite()
    os.truncate("study.db", HUGE)


def by_huge_sqlite():
    with contextlib.closing(sqlite3.connect("study.db", isolation_level=None)) as database:
        database.execute("begin exclusive")
        assert database.execute("select * from trials").fetchall() == [(1,)]
        database.execute("commit")
    assert bytes_copied() < 1 << 20


def prepare_by_h5py():
    import h5py

    for name, size in (("results.h5", 8), ("small.h5", 8), ("huge.h5", HUGE)):
        with h5py.File(name, "w", libver="latest") as file:
            file.create_dataset("x", (size,), "u1", fill_time="never")[-1] = 7


def by_h5py():
    import h5py

    with h5py.File("results.h5", "w") as file:
        file["y"] = [1]
    with h5py.File("small.h5", "a") as file:
        file["y"] = [1]
    for mode in ("r+", "a"):
        with h5py.File("huge.h5", mode) as file:
            assert file["x"][-1] == 7
    with h5py.File("results.h5") as results, h5py.File("small.h5") as small:
        assert ([*results], [*small]) == (["y"], ["x", "y"])
    assert bytes_copied() < 1 << 20


def prepare_in_a_huge_file():
    Path("huge").write_text(OLD)
    os.truncate("huge", HUGE)


def in_a_huge_file():
    import numpy

    array = numpy.memmap("huge", mode="r+")
    array[0] += 1
    array.flush()
    assert array[0] == ord("b")
    with open("huge", "r+b", buffering=0) as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        file.seek(2)
        file.write(b"WE")
        assert file.read(2) == b"ek" and os.pread(file.fileno(), 6, 0) == b"a WEek"
    assert bytes_copied() == 0


def prepare_in_many_shards():
    for number in range(40):
        Path(f"shard{number}").touch()
        os.truncate(f"shard{number}", 32 << 20)


def in_many_shards():
    for number in range(40):
        open(f"shard{number}", "r+").close()
    assert bytes_copied() <= 512 << 20


def in_caches():
    shell("mkdir .cache hub; echo new > .cache/kernel; echo new > hub/weights; echo new > other")


def running(command):
    os.system(command)


if __name__ == "__main__":
    main(globals())
