"""Jobs during which something of ours fails."""

from unittest.mock import patch

import tensorblame
from programs import main
from programs.jobs import leak
from tensorblame.diagnose import rules
from tensorblame.session.ownership import session


def mistaken_path():
    try:
        with tensorblame.profile("missing/run.tbt"):
            print("ran")
    except tensorblame.TensorblameError as error:
        print(error, session.current)


def bug_in(function):
    patch(function, lambda *_, **__: 1 / 0).start()
    with tensorblame.profile("run.tbt") as run:
        leak(14 if ".core." in function else 3)
    print(run.report().verdict)


def bug_in_a_rule():
    def broken(evidence):
        raise KeyError("a bug")

    rules._RULES.insert(0, broken)
    leak()


if __name__ == "__main__":
    main(globals())
