"""Prints who records after each kind of hand-over, as JSON. It never imports torch."""

import contextlib
import gc
import io
import json
import os
import weakref

import tensorblame
from tensorblame.errors import NestingError, TensorblameError
from tensorblame.record.recording import Recording
from tensorblame.session.ownership import Owner, session


def owner():
    return next((owner.name for owner in Owner if session.recording_of(owner)), None)


def meeting(first, second):
    session.start(first, Recording())
    with contextlib.redirect_stderr(io.StringIO()) as printed:
        try:
            session.start(second, Recording())
            outcome = "reports" if "UNKNOWN" in printed.getvalue() else "silent"
        except NestingError:
            outcome = "stays"
    assert owner() == (first if outcome == "stays" else second).name
    session.release(session.current)
    return outcome


def in_fork(action):
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        os.write(writing, json.dumps(action()).encode())
        os._exit(0)
    os.close(writing), os.waitpid(child, 0)
    return json.loads(os.read(reading, 1000))


def after_a_step():
    tensorblame.step(int)()
    return owner()


seen = {"meetings": {one.name: {two.name: meeting(one, two) for two in Owner} for one in Owner}}
unstarted = Recording("unstarted.tbt")
seen["unstarted"] = [unstarted.is_running, os.listdir(), owner()]
released = weakref.ref(recording := session.start(Owner.PROFILE, Recording()))
session.release(recording)
del recording
gc.collect()
seen["released is freed"] = released() is None

tensorblame.install_postmortem()
with tensorblame.profile():
    seen["in a block"] = after_a_step()
    seen["in its fork"] = in_fork(owner)
seen["after the block"] = owner()
with contextlib.suppress(TensorblameError), tensorblame.profile("missing/run.tbt"):
    pass
seen["after a bad path"] = owner()
session.reserve(Owner.MAGIC)
seen["a step while reserved"] = after_a_step()
session.cancel_reservation(Owner.MAGIC)
seen["a step"] = after_a_step()
seen["a step in its fork"] = in_fork(after_a_step)
with tensorblame.profile():
    pass
seen["a step once replaced"] = after_a_step()
print(json.dumps(seen))
