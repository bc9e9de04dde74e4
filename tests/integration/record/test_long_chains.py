"""No depth of nesting overflows the stack of a scan."""

import json

from support import PROGRAMS


def test_a_million_nested_lists_and_a_million_autograd_nodes(launch):
    done = launch(PROGRAMS / "record/long_chains.py")
    of_lists, of_nodes = json.loads(done.stdout)
    assert of_lists["holder"].startswith("lists[0][0][0]")
    assert of_nodes["holder"] == "total.grad_fn"
    assert (of_lists["freed_bytes"], of_nodes["freed_bytes"] >> 20) == (4 << 20, 4)
