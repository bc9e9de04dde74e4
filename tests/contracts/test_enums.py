"""The enums that cross between C and Python have the same members on both sides."""

from tensorblame.extension import core
from tensorblame.formats.tbt.header import Status
from tensorblame.formats.tbt.slots import Outcome
from tensorblame.model.events import EventKind
from tensorblame.model.origin import Origin
from tensorblame.model.scan import EdgeKind
from tensorblame.model.trace import Pool, StepKind
from tensorblame.record.cuda.cupti import _Records
from tensorblame.record.scan.budget import Scope
from tensorblame.record.scan.pause import Reason

BY_PREFIX_IN_C = {
    "POOL": Pool,
    "STEP": StepKind,
    "ORIGIN": Origin,
    "DECODED": Outcome,
    "LABEL": EdgeKind,
    "EVENT": EventKind,
    "TRACE": Status,
    "PAUSE": Reason,
    "SCOPE": Scope,
    "RECORDS": _Records,
}


def test_every_shared_enum_has_the_members_of_the_core():
    in_python = {
        f"{prefix}_{name}": member.value
        for prefix, enum in BY_PREFIX_IN_C.items()
        for name, member in enum.__members__.items()
    }
    assert in_python == dict(core.enum_members())
