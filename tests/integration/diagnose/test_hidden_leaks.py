"""Leaks that pause, come rarely, or look like something that is meant. None may be called OK."""

import argparse
import collections
import copy
import gc
import os
import weakref
from logging.handlers import BufferingHandler

import pytest
import torch
from torch import nn

from programs.diagnose.healthy import Attention, block, training
from programs.leaks import batch, network
from support import MIB, only_problem, record


def keeps_at(steps, total):
    kept = []
    training(lambda step, _: kept.append(block()) if step in steps else None, total)


def cleared_once():
    kept = []
    training(lambda step, _: kept.clear() if step == 30 else kept.append(block()), 80)


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (lambda: keeps_at(range(60), 70), "paused"),
        (lambda: keeps_at((19, 39, 59), 60), "too-short"),
        (cleared_once, "outgrown"),
    ],
)
def test_undecided_growth_comes_first_with_its_holder(program, reason):
    report = record(program)
    first = report.findings[0]
    assert (report.verdict, first.undecided, first.holder) == ("unknown", True, "kept[*]")
    assert (first.reasons[0].id, first.steps_left) == (reason, None)
    assert str(report).startswith("UNKNOWN  memory has grown")
    assert first.fix.startswith("Run it for longer")


def emptied_for_each_epoch():
    model, kept = network("cpu"), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    for _ in range(1):
        for _ in range(24):
            optimizer.step()
            kept.append(block())
        kept.clear()


def a_local_of_each_epoch():
    def epoch():
        kept = []
        for _ in range(24):
            optimizer.step()
            kept.append(block())

    optimizer = torch.optim.SGD(network("cpu").parameters(), lr=0)
    for _ in range(1):
        epoch()


class Meter:
    def __init__(self):
        self.reset()

    def reset(self):
        self.values = []


def with_meters(resets_it):
    kept, other = Meter(), Meter()
    optimizer = torch.optim.SGD(network("cpu").parameters(), lr=0)
    for _ in range(1):
        other.reset()
        if resets_it:
            kept.reset()
        for _ in range(24):
            optimizer.step()
            kept.values.append(block())


def a_meter_of_each_epoch():
    kept = Meter()
    optimizer = torch.optim.SGD(network("cpu").parameters(), lr=0)
    for _ in range(1):
        kept.reset()
        for _ in range(24):
            optimizer.step()
            kept.values.append(block())


def emptied_at_every_thousandth_step():
    def keep(*_):
        kept.append(block())
        if next(counter) % 1000 == 0:
            kept.clear()

    kept, counter = [], iter(range(1, 10**9))
    training(keep)


def emptied_at_a_new_best_score():
    def keep(_, model):
        nonlocal best
        kept.append(block())
        score = model[0].bias.abs().sum().item()
        if score < best:
            best = score
            kept.clear()

    kept, best = [], 0
    training(keep)


class Rollout:
    def __init__(self):
        self.kept = []

    def end(self):
        del self.kept[:]


def emptied_when_an_episode_ends(most=1000):
    kept = Rollout()
    optimizer = torch.optim.SGD(network("cpu").parameters(), lr=0)
    for step in range(24):
        optimizer.step()
        kept.kept.append(block())
        done = step + 1 >= most
        if done:
            kept.end()


OPTIONS = argparse.Namespace(rollback=True, debug=False)


def emptied_by_a_setting_and_an_event():
    def keep(_, model):
        kept.append(block())
        if OPTIONS.rollback and model[0].bias.abs().sum() < 0:
            kept.clear()

    kept = []
    training(keep, 24)


def emptied_at_an_event_by_a_helper_with_a_setting():
    def roll_back():
        if OPTIONS.rollback:
            kept.clear()

    def keep(_, model):
        kept.append(block())
        if model[0].bias.abs().sum() < 0:
            roll_back()

    kept = []
    training(keep, 24)


def emptied_by_a_librarys_method():
    kept = BufferingHandler(10**9)
    optimizer = torch.optim.SGD(network("cpu").parameters(), lr=0)
    for _ in range(1):
        for _ in range(24):
            optimizer.step()
            kept.emit(block())
        kept.flush()


def a_cap_from_outside():
    def keep(*_):
        kept.append(block())
        if len(kept) > most:
            kept.pop(0)

    kept, most = [], int(os.environ.get("MOST_KEPT", "1000000000"))
    training(keep)


@torch.no_grad()
def extended_for_one_call():
    def decode(model):
        kept = torch.ones(0)
        for _ in range(24):
            kept = torch.cat([kept, block()])
            model(batch("cpu"))

    decode(network("cpu"))


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (emptied_for_each_epoch, "maybe-reset"),
        (a_local_of_each_epoch, "maybe-reset"),
        (a_meter_of_each_epoch, "maybe-reset"),
        (emptied_at_every_thousandth_step, "maybe-reset"),
        (emptied_at_a_new_best_score, "maybe-reset"),
        (emptied_when_an_episode_ends, "maybe-reset"),
        (emptied_by_a_setting_and_an_event, "maybe-reset"),
        (emptied_at_an_event_by_a_helper_with_a_setting, "maybe-reset"),
        (emptied_by_a_librarys_method, "maybe-reset"),
        (a_cap_from_outside, "maybe-capped"),
        (extended_for_one_call, "maybe-scoped"),
    ],
)
def test_an_end_that_the_run_does_not_show_leaves_it_undecided(program, reason):
    report = record(program)
    first = report.findings[0]
    assert (report.verdict, first.holder[:4], first.reasons[0].id) == ("unknown", "kept", reason)


def test_a_model_whose_tensors_were_not_listed_outlasts_the_epochs_too(monkeypatch):
    monkeypatch.setattr("tensorblame.record.attachment.adopt_cpu_tensors", lambda _: False)
    optimizer = torch.optim.SGD(network("cpu").parameters(), lr=0)

    def program():
        kept = []
        for _ in range(1):
            for _ in range(24):
                optimizer.step()
                kept.append(block())
            kept.clear()

    report = record(program)
    assert (report.verdict, report.findings[0].reasons[0].id) == ("unknown", "maybe-reset")


def test_an_idle_model_makes_no_epochs_of_a_loop():
    idle = network("cpu")
    assert only_problem(record(in_a_loop_around_a_job_with_no_model)).holder == "kept[*]"
    del idle


def a_reset_that_is_optional_or_of_a_twin():
    with_meters(resets_it=False)


def an_event_that_a_setting_turns_off(rolls_back=False):
    def keep(_, model):
        kept.append(block())
        if rolls_back and model[0].bias.sum() > 0:
            kept.clear()

    kept = []
    training(keep)


def a_setting_that_would_have_emptied_it_by_now():
    kept, optimizer = [], torch.optim.SGD(network("cpu").parameters(), lr=0)
    for _ in range(3):
        for _ in range(8):
            optimizer.step()
            kept.append(block())
        if OPTIONS.debug:
            kept.clear()


def a_librarys_method_that_empties_a_twin():
    kept, other = BufferingHandler(10**9), BufferingHandler(10**9)
    optimizer = torch.optim.SGD(network("cpu").parameters(), lr=0)
    for _ in range(1):
        for _ in range(24):
            optimizer.step()
            kept.emit(block())
        other.flush()


class Lazy:
    def keep(self, *_):
        if not hasattr(self, "kept"):
            self.kept = []
        self.kept.append(block())


def a_list_that_is_made_on_first_use():
    lazy = Lazy()
    training(lazy.keep)


def in_the_only_fold():
    for _ in range(1):
        kept, optimizer = [], torch.optim.SGD(network("cpu").parameters(), lr=0)
        for _ in range(24):
            optimizer.step()
            kept.append(block())


def in_a_loop_around_a_job_with_no_model():
    for _ in range(1):
        kept = []
        for _ in range(24):
            kept.append(block())


def a_cap_that_is_passed_in_and_will_not_fit():
    def shorten(items, most):
        del items[:-most]

    kept = []
    training(lambda *_: (kept.append(block()), shorten(kept, 10**9)))


def quiet_last_steps():
    keeps_at(range(98), 100)


def one_rise_in_each_epoch():
    keeps_at(range(9, 50, 10), 50)


def in_each_fold():
    for _ in range(3):
        keeps_at(range(20), 20)


def validation_that_is_never_cleared():
    kept = []

    @torch.no_grad()
    def validate(step, model):
        for _ in range(12 * (step % 10 == 9)):
            kept.append(model[0](batch("cpu")))
        return kept and torch.cat(kept).mean()

    training(validate)


@torch.no_grad()
def serving_after_training():
    with torch.enable_grad():
        model, kept = training(steps=12), []
    for _ in range(40):
        kept.append(model[0](batch("cpu")))


@torch.no_grad()
def views_that_are_joined_afterwards():
    model, kept = network("cpu"), []
    for _ in range(30):
        kept.append(model[0](batch("cpu"))[0])
    return torch.stack(kept)


class Memory:
    """It has a capacity, and compares its length, but nothing caps it."""

    def __init__(self):
        self.capacity, self.batch_size, self.kept = 1000, 64, []

    def push(self, item):
        self.kept.append(item)
        if len(self.kept) >= self.batch_size:
            return self.kept[-self.batch_size :]
        return None


def a_capacity_that_nothing_enforces():
    memory = Memory()
    training(lambda *_: memory.push(block()))


def a_cap_that_does_not_work():
    kept = {}

    def keep(step, _):
        kept[step] = block()
        if len(kept) > 5:
            kept.pop(str(step - 5), None)

    training(keep)


def a_bound_that_will_not_fit():
    kept = collections.deque(maxlen=10**9)
    training(lambda *_: kept.append(block()))


def ever_more_bounded_queues():
    kept = collections.defaultdict(lambda: collections.deque(maxlen=4))
    training(lambda step, _: kept[step].extend([block(), block()]))


def a_tuple_that_is_extended():
    kept = {"all": ()}
    training(lambda *_: kept.update(all=(*kept["all"], block())))


@torch.no_grad()
def a_cache_that_lasts_from_request_to_request():
    model, kept = Attention(256, 256), torch.ones(64, 0, 256)
    for _ in range(20):
        token = torch.ones(64, 1, 256)
        for _ in range(3):
            token, kept = model(token, kept)


def graphs_in_a_bounded_buffer():
    kept = collections.deque(maxlen=500)
    training(lambda _, model: kept.append(model(batch("cpu"))))


class Fold:
    def __init__(self):
        self.model = nn.Sequential(nn.Linear(8, 16384), nn.Linear(16384, 1))
        self.optimizer = torch.optim.Adam(self.model.parameters())

    def fit(self):
        for _ in range(8):
            self.model(torch.ones(8)).sum().backward()
            self.optimizer.step()
        return self


def models_of_earlier_folds():
    kept = []
    for _ in range(8):
        fold = Fold().fit()
        kept.append(fold)


def state_of_parameters_that_were_replaced():
    kept = torch.optim.Adam([nn.Parameter(torch.ones(1 << 16))])
    for step in range(40):
        (weight,) = kept.param_groups[0]["params"]
        weight.sum().backward()
        kept.step()
        if step % 4 == 3:
            kept.param_groups[0]["params"][0] = nn.Parameter(weight.detach().clone())


def records_that_each_gain_a_payload():
    kept = [{"label": index} for index in range(1000)]
    training(lambda step, _: kept[step].update(image=block()))


def a_chain_of_copies():
    kept = nn.Linear(512, 512)

    def remember(step, _):
        if step % 6 == 5:
            kept.teacher = copy.deepcopy(kept)

    training(remember)


def a_test_for_the_first_item_that_is_no_cap():
    model, kept = network("cpu"), torch.ones(0)
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    for _ in range(24):
        optimizer.step()
        if len(kept) > 0:  # noqa: SIM108
            kept = torch.cat([kept, block()])
        else:
            kept = block()


def a_choice_of_value_that_is_no_cap(limit=5):
    kept = {}

    def keep(step, _):
        if step < limit:
            kept[step] = block()
        else:
            kept[step] = -block()

    training(keep)


class Stream:
    def __init__(self):
        self.kept = torch.ones(0)

    def feed(self):
        before = self.kept
        self.kept = torch.cat([before, block()])
        return before.sum() + self.kept.sum()


def a_tensor_whose_last_value_is_in_a_local():
    stream = Stream()
    for _ in range(24):
        stream.feed()


@pytest.mark.parametrize(
    "program",
    [
        a_reset_that_is_optional_or_of_a_twin,
        an_event_that_a_setting_turns_off,
        a_setting_that_would_have_emptied_it_by_now,
        a_librarys_method_that_empties_a_twin,
        a_list_that_is_made_on_first_use,
        in_the_only_fold,
        in_a_loop_around_a_job_with_no_model,
        a_cap_that_is_passed_in_and_will_not_fit,
        quiet_last_steps,
        one_rise_in_each_epoch,
        in_each_fold,
        validation_that_is_never_cleared,
        serving_after_training,
        views_that_are_joined_afterwards,
        a_capacity_that_nothing_enforces,
        a_cap_that_does_not_work,
        a_bound_that_will_not_fit,
        ever_more_bounded_queues,
        a_tuple_that_is_extended,
        graphs_in_a_bounded_buffer,
        models_of_earlier_folds,
        records_that_each_gain_a_payload,
        a_chain_of_copies,
        a_test_for_the_first_item_that_is_no_cap,
        a_choice_of_value_that_is_no_cap,
        state_of_parameters_that_were_replaced,
        a_tensor_whose_last_value_is_in_a_local,
        a_cache_that_lasts_from_request_to_request,
    ],
)
def test_it_is_one_leak(program):
    finding = only_problem(record(program))
    assert "kept" in finding.holder
    assert (finding.steps_left is None) == (program in (in_each_fold, graphs_in_a_bounded_buffer))


def test_optimizer_state_that_really_grows():
    def program():
        table = nn.Embedding(2000, 64, sparse=True)
        optimizer = torch.optim.SGD(table.parameters(), lr=0.1, momentum=0.9)
        for _ in range(30):
            optimizer.zero_grad()
            table(torch.randint(2000, (512,))).sum().backward()
            optimizer.step()

    assert "momentum_buffer" in only_problem(record(program)).holder


def test_graphs_that_stopped_coming_are_reported_at_their_size():
    kept = []
    report = record(
        training, lambda step, model: step < 30 and kept.append(model(batch("cpu"))), 60
    )
    assert report.findings[0].holder == "kept[*].grad_fn"
    assert report.findings[0].bytes == pytest.approx(30 * MIB / 4, rel=0.1)


def test_a_tensor_that_keeps_its_own_view_is_not_left_to_the_collector():
    def keep(*_):
        whole = block()
        whole.head = whole[:8]
        bases.append(weakref.ref(whole))
        gc.collect(0)

    bases = []
    fix = only_problem(record(training, keep, 16)).fix
    gc.collect()
    for base in bases:
        del base().head
    assert "clone()" in fix and "gc.collect()" not in fix


def test_the_lists_of_one_buffer_are_one_finding():
    class Buffer:
        def __init__(self):
            self.states, self.next_states = [], []

    def push(*_):
        buffer.states.append(torch.ones(MIB // 2))
        buffer.next_states.append(block())

    buffer = Buffer()
    finding = only_problem(record(training, push))
    assert (finding.holder, finding.bytes_per_step) == ("buffer.states[*]", 3 * MIB)
    assert "and buffer.next_states[*] grows with it" in finding.holder_details
