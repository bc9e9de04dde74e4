import functools
import json
import sys

import pluggy
import pytest

from tensorblame.formats import key_filter

pytest.register_assert_rewrite("support", "programs.leaks", "programs.real_models")


def pytest_collection_modifyitems(items):
    """Each scan of pytest's own heap is slower once transformers is in it. So the tests that import
    it follow all others, except those in the folders that scan no heap in this process."""

    def turn(item):
        if item.path.parent.name in ("safety", "unit"):
            return 2
        return 1 if item.get_closest_marker("imports_libraries") else 0

    turns = {(item.path, turn(item)) for item in items}
    # A worker runs a file at a time, so such a test would slow all the files that follow its own.
    if mixed := [path.name for path, number in turns if number == 1 and (path, 0) in turns]:
        raise pytest.UsageError(f"give the tests that import libraries their own file: {mixed}")
    items.sort(key=turn)


@pytest.fixture(scope="session", autouse=True)
def library_heap():
    if "torch" not in sys.modules:
        yield None
        return
    from support.library_heap import LibraryHeap

    # Through these, pytest's frames lead to every test and plugin.
    plugins = (pluggy.PluginManager, pluggy.HookCaller, pluggy.HookImpl)
    libraries = LibraryHeap(closed_types=(pytest.Config, pytest.Item, *plugins))
    yield libraries
    libraries.show()


@pytest.fixture(scope="module", autouse=True)
def earlier_files_imports(request, library_heap):
    if library_heap and not request.node.get_closest_marker("imports_libraries"):
        library_heap.take_in_new_imports()


def has_whole_heap(test):
    return any(map(test.get_closest_marker, ("whole_heap", "imports_libraries")))


@pytest.fixture(autouse=True)
def libraries_in_scans(request, library_heap):
    if library_heap is None:
        return
    if has_whole_heap(request.node):
        library_heap.show()
    else:
        library_heap.hide()


@pytest.fixture(scope="session", autouse=True)
def sources_lexed_once():
    """Each recording reads the names in the user's files, which here are all of the tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(key_filter, "Names", functools.cache(key_filter.Names))
        yield


@pytest.fixture(scope="session", autouse=True)
def room_for_pytests_heap():
    """What earlier tests left in this process must not decide whether a scan can be whole. Programs
    that are launched keep the real limits."""
    with pytest.MonkeyPatch.context() as patch:
        if "torch" in sys.modules:
            for module in ("attachment", "scan.scanner", "scan.effort"):
                patch.setattr(f"tensorblame.record.{module}.IN_STEP", 2_000_000)
            patch.setattr("tensorblame.record.scan.budget._ALLOWED_BYTES", 400 << 20)
            patch.setattr("tensorblame.record.scan.heap_gauge._LONGEST_MALLOC_QUERY", 60)
        yield


@pytest.fixture(scope="session")
def new_launcher(tmp_path_factory):
    """Takes the arguments of fork_server.py, and returns a context manager."""
    from support.launcher import Launcher  # only once its asserts are set to be rewritten

    return lambda *arguments: Launcher(tmp_path_factory.mktemp("launcher"), *arguments)


@pytest.fixture(scope="session")
def launcher(new_launcher):
    with new_launcher() as launcher:
        yield launcher


@pytest.fixture(scope="session")
def whole_heap_launcher(new_launcher):
    with new_launcher("--whole-heap") as launcher:
        yield launcher


@pytest.fixture
def launch(request, tmp_path):
    """Runs a program in tmp_path, in a process that already has torch. See Launcher.run."""
    name = "whole_heap_launcher" if has_whole_heap(request.node) else "launcher"
    return functools.partial(request.getfixturevalue(name).run, tmp_path)


@pytest.fixture
def launch_recorded(launch):
    """The same under `tensorblame run`, with the trace in run.tbt."""

    def launch_recorded(*program, flags=(), **options):
        return launch("-m", "tensorblame", "run", "-o", "run.tbt", *flags, *program, **options)

    return launch_recorded


@pytest.fixture
def json_report_on(launch_recorded, tmp_path):
    """The same, and returns the JSON report."""

    def json_report_on(*program, flags=(), **options):
        launch_recorded(*program, flags=("--json", "report.json", *flags), **options)
        return json.loads((tmp_path / "report.json").read_text())

    return json_report_on
