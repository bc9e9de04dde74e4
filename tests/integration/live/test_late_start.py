"""A recording that begins in the middle of a job, where all earlier tensors have one site."""

import gc

import torch

import tensorblame
from support import MIB, only_problem

STEPS, ITEM = 60, MIB // 4


class Job:
    def __init__(self):
        self.data = torch.empty(64 * MIB, dtype=torch.uint8)
        self.items = {number: self.make() for number in range(100)}
        self.in_flight = [self.make(), self.make()]

    def make(self):
        return torch.empty(ITEM, dtype=torch.uint8)

    def report(self, *, dropped_every):
        gc.collect()
        with tensorblame.profile() as run:
            for step in range(STEPS):
                self.items[100 + step] = self.make()
                del self.in_flight[:1]
                if dropped_every and step % dropped_every == 0:
                    del self.items[next(iter(self.items))]
                run.step()
        return run.report()


def test_a_leak_is_not_given_the_bytes_of_other_earlier_tensors():
    finding = only_problem(Job().report(dropped_every=None))
    assert (finding.holder, finding.bytes_per_step) == ("self.items[*]", ITEM)
    assert (STEPS - 2) * ITEM <= finding.bytes <= (100 + STEPS) * ITEM


def test_new_items_that_replace_earlier_ones_are_no_growth():
    report = Job().report(dropped_every=1)
    assert not [finding for finding in report.findings if finding.bytes_per_step], report


def test_earlier_items_that_go_count_against_the_rate():
    finding = only_problem(Job().report(dropped_every=2))
    assert abs(finding.bytes_per_step - ITEM / 2) < ITEM / 20
