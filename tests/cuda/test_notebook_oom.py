"""The usual way to run out in a notebook: the retry fails because of the first error's locals."""

import re

import pytest

pytestmark = pytest.mark.simulator


def test_the_last_error_is_blamed_and_the_fix_makes_room(tmp_path):
    # A run on a GPU leaves this test out, and has no nbclient.
    from support.kernel import open_notebook

    with open_notebook(tmp_path) as notebook:
        notebook.run("""
            %load_ext tensorblame
            import gc, torch
            def attempt(mib):
                first = torch.empty(mib << 20, dtype=torch.uint8, device="cuda")
                second = torch.empty_like(first)
        """)
        outputs = notebook.attempt("attempt(600)")
        assert outputs.errors == ["OutOfMemoryError"]
        assert outputs.report.startswith("OUT OF MEMORY 600.0 MiB refused on cuda:0 cause capacity")
        assert "requested at In [1]:5 second = torch.empty_like(first)" in outputs.report

        report = notebook.attempt("attempt(300)").report
        assert "cause retained: 600.0 MiB" in report
        assert "held by sys.last_value.__traceback__.tb_next.tb_frame.first" in report
        for cell in re.search(r"cell that runs (\S+) and then run (\S+) in", report).groups():
            notebook.attempt(cell)
        assert notebook.run("attempt(300)") == []
