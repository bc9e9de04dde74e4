"""The IPython extension, in a real kernel. The tests share it, and each leaves it clean."""

import re

import pytest

from support import ROOT, python, script
from support.excerpts import blocks
from support.kernel import open_notebook

SET_UP = """
    %load_ext tensorblame
    import asyncio, gc, os, signal, time, weakref
    import tensorblame, torch
    weight = torch.ones(1, requires_grad=True)
    watched = []
    def block(mib=4):
        tensor = torch.ones(mib << 18)
        watched.append(weakref.ref(tensor.untyped_storage()))
        return tensor
    def alive():
        return sum(ref() is not None for ref in watched)
    def overflow():
        activations = block()
        return torch.empty(1 << 50)
    def a_few_steps():
        for _ in range(12):
            torch.ones(8).sum()
"""
LEAK = """
    %%tensorblame
    kept = []
    for index in range(12):
        part = torch.ones(1 << 18)
        kept.append(part)
"""
DROP_RESULTS = r"Run (%reset -f out) and then (\S+) to drop"


@pytest.fixture(scope="module")
def shared_notebook(tmp_path_factory):
    with open_notebook(tmp_path_factory.mktemp("ipython")) as notebook:
        notebook.run(SET_UP)
        yield notebook


@pytest.fixture
def notebook(shared_notebook):
    yield shared_notebook
    shared_notebook.attempt("kept = part = None; 1 / 0")
    shared_notebook.run("""
        get_ipython().user_ns_hidden.update(_="", __="", ___="")
        %reset -f out
    """)
    assert shared_notebook.printed("alive()") == "0"


def holders(notebook):
    found = "[(h.holder, h.bytes >> 20, *h.also_held_by) for h in tensorblame.holders()]"
    return [holder for holder in eval(notebook.printed(found)) if holder[1]]


def test_a_leak_is_shown_once_with_the_lines_of_its_cell(notebook):
    notebook.run(LEAK.replace("12", "1"))  # an earlier draft must not confuse the storing line
    outputs = notebook.run(LEAK)
    report, cell = outputs.report, f"In [{notebook.count}]"
    assert "kept.append(part)" in outputs.of_type("display_data")[0].data["text/html"]
    assert report.startswith("LEAK cpu grows 1.0 MiB a step")
    assert "held by kept[*]" in report
    assert f"allocated {cell}:4 part = torch.ones(1 << 18)" in report
    assert f"stored {cell}:5 kept.append(part)" in report
    assert f"steps (passes through {cell}:4)" in report
    assert notebook.printed("len(kept)") == "12"


def test_a_page_from_a_cell_has_its_peak_step_with_the_lines_of_the_cell(notebook, tmp_path):
    notebook.run(f"""
        with tensorblame.profile({str(tmp_path / "cell.tbt")!r}) as run:
            torch.ones(1 << 18).sum()
    """)
    cell = f"In [{notebook.count}]"
    timeline = notebook.printed("run.report().to_html().split('<canvas')[1].split('</figure')[0]")
    assert f'"text":"{cell}:2"' in timeline and "float32 [262144]" in timeline


def test_a_cell_spells_names_and_gives_no_secret_away(notebook):
    notebook.run('%env NOTEBOOK_USER=fakeuser\nkept = {os.environ["NOTEBOOK_USER"]: dict(seen=[])}')
    outputs = notebook.run("""
        %%tensorblame
        for index in range(12):
            kept[os.environ["NOTEBOOK_USER"]]["seen"].append(block(1) * len("FAKEKEY"))  # FAKE
    """)
    assert "held by kept[*]['seen'][*]" in outputs.report
    shown = str(outputs.of_type("display_data")[0].data)
    assert "append(block(1)" in shown and "fake" not in shown.lower()


def test_the_cell_runs_as_any_other(notebook):
    outputs = notebook.run("%%tensorblame\n%precision\nawait asyncio.sleep(0, 'awaited')")
    assert (outputs.results, outputs.report[:7]) == (["'awaited'"], "UNKNOWN")
    assert notebook.printed(f"Out[{notebook.count}]") == "awaited"
    assert notebook.run("%%tensorblame\n'hushed';").results == []


def test_other_cell_magics_may_come_before_or_after(notebook):
    for magics in ("%%tensorblame\n%%capture", "%%time\n%%tensorblame"):
        report = notebook.run(f"{magics}\nget_ipython().run_cell('0'); a_few_steps()").report
        assert report.startswith("OK no leak found")


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("{}['missing']", "KeyError"),
        ("os.kill(os.getpid(), signal.SIGINT); time.sleep(200)", "KeyboardInterrupt"),
    ],
)
def test_an_error_is_shown_once_and_the_report_still_comes(notebook, code, error):
    outputs = notebook.attempt(f"%%tensorblame\n{code}")
    assert outputs.errors == [error]
    assert "The run ended with an error" in outputs.report


def test_misuse_is_explained_and_records_nothing(notebook):
    outputs = notebook.attempt("%%tensorblame print('code')\npass")
    assert ("takes no arguments" in outputs.stream("stderr"), outputs.reports) == (True, [])
    outputs = notebook.attempt("%%tensorblame\nnot valid Python")
    assert (outputs.errors, outputs.reports) == (["SyntaxError"], [])


def test_each_cell_that_runs_out_of_memory_gets_one_postmortem(notebook):
    assert notebook.attempt("{}['another error']").reports == []
    assert notebook.run("try: overflow()\nexcept RuntimeError: pass") == []
    for cell in ("overflow()", "%%tensorblame\noverflow()", "overflow()"):
        outputs = notebook.attempt(cell)
        assert outputs.errors == ["RuntimeError"]
        assert outputs.report.startswith("OUT OF MEMORY 4096.0 TiB refused on cpu")
        assert "requested at In [1]:14 return torch.empty(1 << 50)" in outputs.report


def test_profile_and_step_work_beside_the_extension(notebook):
    outputs = notebook.attempt("with tensorblame.profile():\n    overflow()")
    assert outputs.reports == []
    assert outputs.stream("stderr").count("requested at In [1]:14") == 1
    notebook.run("marked = tensorblame.step(lambda: None); marked()")
    assert "2 steps (marks)" in notebook.run("%%tensorblame\nmarked(); marked()").report


def test_results_are_one_holder_and_the_fix_frees_them(notebook):
    for _ in range(4):
        notebook.run("(block() * weight).sum()")
    notebook.run("kept = {'deep': [block(8)]}; kept['deep'][0]")
    assert holders(notebook) == [("Out[*].grad_fn", 16), ("kept['deep'][0]", 8, "Out[*]")]
    (table,) = notebook.run("del kept; tensorblame.holders()").results
    assert "Out[*].grad_fn  (kept by IPython as a cell's result)" in table

    report = notebook.run("%%tensorblame\na_few_steps()").report
    assert "held by Out[*].grad_fn" in report
    assert notebook.printed("alive()") == "5"
    notebook.run("\n".join(re.search(DROP_RESULTS, report).groups()))
    assert notebook.printed("alive()") == "0"


def test_the_underscore_is_named_once_out_is_cleared_and_the_fix_frees_it(notebook):
    notebook.run("block()")
    report = notebook.run("%%tensorblame\nOut.clear(); a_few_steps()").report
    assert "held by _ _ is kept by IPython" in report
    assert "and by" not in report
    reset, rest = re.search(DROP_RESULTS, report).groups()
    notebook.run(reset)
    assert all("user_ns_hidden['_']" in name for name, *_ in holders(notebook))
    notebook.run(rest)
    assert notebook.printed("alive()") == "0"


def test_an_underscore_that_the_user_assigned_is_the_users(notebook):
    notebook.run("_ = block()")
    assert "_  (a global of __main__)" in notebook.printed("tensorblame.holders()")
    notebook.run("del _")


def test_the_last_error_is_one_holder_and_the_fix_frees_it(notebook):
    notebook.attempt("try: overflow()\nexcept RuntimeError: raise KeyError from None")
    assert holders(notebook) == [("sys.last_value", 4)]
    report = notebook.run("%%tensorblame\na_few_steps()").report
    assert "sys.last_value is kept by IPython as the last error" in report
    assert notebook.printed("alive()") == "1"
    for cell in re.search(r"cell that runs (\S+) and then run (\S+) in the next", report).groups():
        notebook.attempt(cell)
    assert notebook.printed("alive()") == "0"


def test_it_can_be_reloaded_unloaded_and_installed_by_a_call(notebook):
    notebook.run("%reload_ext tensorblame")
    assert notebook.run("%%tensorblame\npass").report.startswith("UNKNOWN")
    notebook.run("%unload_ext tensorblame")
    assert notebook.printed("tensorblame.session.ownership.session.current") == "None"
    assert notebook.attempt("overflow()").reports == []
    assert "not found" in notebook.attempt("%%tensorblame\npass").stream("stderr")
    notebook.run("tensorblame.install_postmortem()")
    assert notebook.attempt("overflow()").report.startswith("OUT OF MEMORY")


def test_the_cells_in_the_manual_run_as_written(notebook):
    cells = blocks(ROOT / "docs/memory-grows.md", "ipython")
    reports = [report for cell in cells for report in notebook.run(cell).reports]
    assert len(reports) == 1
    assert "held by    losses[*].grad_fn" in reports[0]
    notebook.run("del losses, loss, model")


def test_the_terminal_shell_prints_the_report_and_waits_for_the_whole_cell(tmp_path):
    program = f"""
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance(ipython_dir={str(tmp_path)!r})
        shell.run_cell("%load_ext tensorblame")
        shell.run_cell("%%tensorblame\\npass")
        print(shell.check_complete("%%tensorblame\\nfirst = 1")[0])
    """
    done = python(script(tmp_path, program))
    assert done.stdout.count("The program did not import torch") == 1, done.stderr
    assert done.stdout.endswith("\nincomplete\n")
