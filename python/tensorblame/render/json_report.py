"""The report for programs."""

import dataclasses
import json
import re

from tensorblame.model.diagnosis import Diagnosis

SCHEMA = 1


def render_json(diagnosis: Diagnosis) -> str:
    return json.dumps({"schema": SCHEMA, **dataclasses.asdict(diagnosis)}, indent=2)


def is_json_report(beginning: bytes) -> bool:
    return re.match(rb'{"schema":\d+,"verdict":', b"".join(beginning.split())) is not None
