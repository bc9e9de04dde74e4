"""No depth of nesting overflows the stack of a scan."""

import json

from support import python, script

PROGRAM = """
    import json, torch, tensorblame

    def holder():
        return next(found for found in tensorblame.holders() if found.bytes >= 1 << 22)

    lists = [torch.empty(1 << 20)]
    for _ in range(1_000_000):
        lists = [lists]
    of_lists = holder()
    del lists

    total = (torch.ones(1, requires_grad=True) * torch.empty(1 << 20)).sum()
    for _ in range(1_000_000):
        total = total.neg()
    print(json.dumps([vars(of_lists), vars(holder())], default=str))
"""


def test_a_million_nested_lists_and_a_million_autograd_nodes(tmp_path):
    done = python(script(tmp_path, PROGRAM))
    assert done.returncode == 0, done.stderr
    of_lists, of_nodes = json.loads(done.stdout)
    assert of_lists["holder"].startswith("lists[0][0][0]")
    assert of_nodes["holder"] == "total.grad_fn"
    assert (of_lists["freed_bytes"], of_nodes["freed_bytes"] >> 20) == (4 << 20, 4)
