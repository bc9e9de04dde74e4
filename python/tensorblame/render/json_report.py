"""The report for programs."""

import dataclasses
import json
import re

from tensorblame.model.diagnosis import Diagnosis
from tensorblame.model.diff import Diff
from tensorblame.model.fit import Fit

SCHEMA = 1


def render_json(report: Diagnosis | Diff | Fit) -> str:
    return json.dumps({"schema": SCHEMA, **dataclasses.asdict(report)}, indent=2)


def is_json_report(beginning: bytes) -> bool:
    start = rb'{"schema":\d+,"(verdict|largest|comparable)":'
    return re.match(start, b"".join(beginning.split())) is not None
