"""From Python 3.11 an object gets its `__dict__` only when asked for it, perhaps between scans."""

from programs.diagnose.healthy import block, training
from support import MIB, traced
from tensorblame.live.watch.look import look_at


class Owner:
    def __init__(self, kept):
        self.kept = kept


def test_what_stays_the_same_has_gained_nothing():
    def program():
        owner, others = Owner([block(), block()]), []
        training(lambda step, _: (others.append(block()), step > 2 and vars(owner)), 8)

    gains = {each.name: each.gain for each in look_at(traced(program)).holdings}
    assert (gains["owner.kept[*]"], gains["others[*]"]) == (0, 4 * MIB)
