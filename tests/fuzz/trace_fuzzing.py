"""A seeded fuzzer of all that lies behind the decoder: its traces are well formed but absurd.
For a long run: PYTHONPATH=tests python -m fuzz.trace_fuzzing SECONDS [FIRST_SEED]
"""

import io
import json
import sys
import zlib
from typing import get_args

from fuzz import fuzzing
from support.made_up_traces import FEWEST_SITES, LEAK, NAMES, NUMBERS, odd_records
from tensorblame.formats.tbt.reader import read_trace
from tensorblame.model import run_info as notes
from tensorblame.model.block_map import Block, Segment
from tensorblame.model.limits import Limit, LimitCode
from tensorblame.model.scan import EdgeKind, Group, Hop, HostUsage, Scan, Share
from tensorblame.render.perfetto import write_perfetto
from tensorblame.report import report_on

ROLES = ["", "tensor", "node", "container", "module", "replica", "optimizer", "array", "exception"]
ROLES += ["state_dict", "cache", "dataset", "function", "queue", "repeater"]
TEXTS = [*NAMES, "*", "kept", "grad_fn", "_modules", "_forward_hooks", "__traceback__", "__main__"]
TEXTS += ["_backward_hooks", "last_traceback", "state", "_base", "grad", "<closure>", "tb_frame"]
DEVICES = ["cpu", "cuda:0", "cuda:0", "cuda:1", "cuda", "cuda:x", ""]
WRONG = [None, True, -1, 1 << 70, 0.5, float("nan"), float("inf"), "", "7", [], [[]], {}, {"a": 1}]


class OddNotes:
    def __init__(self, generator):
        self._generator, self._pick = generator, generator.choice
        self._numbers = self._pick([NUMBERS[:10], NUMBERS, [*NUMBERS, -1, -(1 << 40)]])
        self._tree = [
            (self._pick([n - 1, self._pick(range(-1, n))]), self.hop(), self.site(), self.flag())
            for n in range(self._pick([0, 3, 5, 9]))
        ]

    def amounts(self, count):
        return self._generator.choices(self._numbers, k=count)

    def some(self, make):
        return [make() for _ in range(self._pick([0, 0, 1, 3]))]

    def flag(self):
        return self._pick([False, True])

    def site(self):
        return self._pick([*range(FEWEST_SITES)] * 3 + [-1, -2, -100])

    def hop(self):
        text, kind, file = self._generator.choices(TEXTS, k=3)
        bound = self._pick([None, None, *self.amounts(1)])
        return Hop(self._pick(list(EdgeKind)), text, kind, self._pick(ROLES), file, bound)

    def group(self, parent, hop, site, grows, step):
        group = Group(parent, hop, step + 1 if grows else 1, *self.amounts(5))
        group.shares = self.some(lambda: Share(self.site(), *self.amounts(2), self._pick(range(4))))
        if grows:
            group.shares = [Share(site, step * LEAK, step, site & 3)]
            group.items, group.host_bytes, group.autograd_nodes = step, step * LEAK, step * 99
        elif self.flag():
            group.shares = []
        group.exact, group.cycle = self.some(lambda: self._pick(TEXTS)), self.some(self.hop)
        group.freed_bytes = self._pick([None, *self.amounts(1)])
        group.other_holders = self.some(lambda: [self.hop(), *self.some(self.hop)])
        return group

    def scan(self, step):
        groups = [self.group(*node, step) for node in self._tree]
        host = HostUsage(*self.amounts(self._pick([3, 4, 5])))
        host.workers = dict(self.some(lambda: (self._pick("12x"), *self.amounts(1))))
        unheld = self.some(lambda: (self._pick([0, 0, 1, 2, self.site()]), *self.amounts(1)))
        moment = self._pick(["step", "step", "refusal", "exit"])
        return Scan(groups, step, step * 1000, moment, self.flag(), unheld, host)

    def usage(self):
        def block():
            state = self._pick(["live", "free", "pending"])
            return Block(*self.amounts(1), state, self._pick([None, self.site()]), *self.amounts(1))

        usage = notes.DeviceUsage(*self.amounts(8), self.flag(), knows_cap=self.flag())
        for name in ("cap", "outside", "driver_pools", "used", "free"):
            setattr(usage, name, self._pick([None, *self.amounts(1)]))
        usage.other_processes = self._pick([None, {}, {"7": self.amounts(1)[0]}])
        usage.segments = self.some(lambda: Segment(*self.amounts(1), self.some(block)))
        return usage

    def limit(self):
        code = self._pick([code for code in get_args(LimitCode) if code != "part-failed"])
        return Limit(code, self._pick(NAMES), *self.amounts(2), self._pick(NAMES))

    def unregistered(self):
        names = self._generator.choices(TEXTS, k=3)
        holds = self._pick(["modules", "parameters", "tensors"])
        flags = [self.flag() for _ in range(4)]
        shares = self.some(lambda: (self.site(), *self.amounts(1)))
        return notes.UnregisteredTensors(*names, holds, *flags, self._pick(DEVICES), shares)

    def run(self):
        def by_device(make):
            return dict(self.some(lambda: (self._pick(DEVICES), make())))

        message = self._pick([*fuzzing.MESSAGES, *NAMES])
        return notes.RunInfo(
            *self._generator.choices(TEXTS, k=3),
            *self._pick([(None, None), self.amounts(2), (1, None)]),
            started=self._pick([None, *self.amounts(1)]),
            origins=self.some(lambda: (self._pick(NAMES), self._pick([0, 1, 2, 9]))),
            fingerprints=dict.fromkeys(
                self.some(lambda: self._pick([*NAMES, "/", "/dev/null"])), 0
            ),
            capacities=by_device(lambda: self.amounts(1)[0]),
            modules={str(number): self._pick(TEXTS) for number in range(3)},
            unregistered=self.some(self.unregistered),
            records_kernels=self.flag(),
            usage=by_device(self.usage),
            usage_at_refusal=by_device(self.usage),
            limits=self.some(self.limit),
            error=self._pick([None, "OutOfMemoryError", ""]),
            failure=self._pick([None, notes.Failure(message, NAMES[:2], *self.amounts(1))]),
        )

    def packed(self, value):
        if self._generator.random() < 0.9:
            return notes.pack(value)
        fields = json.loads(zlib.decompress(notes.pack(value)))
        container = self._pick(fuzzing.containers_in(fields))
        key = self._pick(list(container) if isinstance(container, dict) else range(len(container)))
        container[key] = self._pick(WRONG)
        return notes.pack(self._pick([fields] * 9 + [container[key]]))


def odd_trace(generator):
    records, odd = odd_records(generator), OddNotes(generator)
    records.note(notes.RUN_KEY, odd.packed(odd.run()))
    for step in generator.sample([0, 2, 6, 14, 30, 60], generator.choice([0, 1, 4, 6])):
        records.note(f"{notes.SCAN_PREFIX}{step}", odd.packed(odd.scan(step)))
    return records.file(generator.randrange(8))


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def check_trace(path):
    report = report_on(read_trace(path))
    assert "\x1b" not in str(report)
    strict_json(report.to_json())
    timeline = io.BytesIO()
    write_perfetto([path], timeline)
    strict_json(timeline.getvalue())
    page = report.to_html()
    page.encode()
    faults = [limit for limit in report.limits if " failed, so " in limit]
    assert not faults, faults
    assert "charts failed" not in page
    return report.verdict


NAME = "trace"
fuzzing.FUZZERS[NAME] = (odd_trace, check_trace)

if __name__ == "__main__":
    sys.exit(fuzzing.main(NAME, *sys.argv[1:]))
