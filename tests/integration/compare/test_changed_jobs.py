"""`diff` on the roots of jobs whose work is done by other processes."""

import json
import shutil

from support import MIB, script

JOB = """
    import multiprocessing
    import torch

    def train(number):
        model, kept = torch.nn.Linear(64, 64), []
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(12):
            model(torch.randn(64, 64)).sum().backward()
            optimizer.step()
            {}

    context = multiprocessing.get_context("fork")
    children = [context.Process(target=train, args=(n,)) for n in (0, 1)]
    for child in children:
        child.start()
    for child in children:
        child.join()
"""


def test_a_change_in_one_child_is_found_from_the_roots(launch, tmp_path):
    for side, line in (("old", "kept.append(torch.ones(number << 18))"), ("new", "pass")):
        launch("-m", "tensorblame", "run", "-o", f"{side}.tbt", script(tmp_path, JOB.format(line)))

    def diff():
        done = launch("-m", "tensorblame", "diff", "--json", "-", "old.tbt", "new.tbt")
        return json.loads(done.stdout)

    result = diff()
    assert (result["comparable"], result["limits"]) == (True, [])
    assert [finding["holder"] for finding in result["fixed_findings"]] == ["kept[*]"]
    line = result["devices"][0]["lines"][0]
    assert (line["old_line"], line["line"], line["change_bytes"]) == (11, None, -12 * MIB)

    (children,) = (path for path in tmp_path.glob("new*") if path.is_dir())
    shutil.rmtree(children)
    result = diff()
    assert (result["comparable"], result["fixed_findings"]) == (False, [])
    assert len(result["unknown_findings"]) == 1
