"""When scans come, for made-up jobs. A job gives the bytes of its sites at each step."""

import random
from itertools import pairwise

import pytest

from tensorblame.model.trace import StepKind
from tensorblame.record.scan.pause import Progress
from tensorblame.record.scan.schedule import Schedule
from tensorblame.units import KIB, MIB

MODEL = {0: 2000 * MIB}  # so that no leak here is urgent
HOST, IN_FREED, FREE = "host", "in memory that was freed", "resident, but not in use"


class Run:
    """Stands in for the recorder and the scanner. A scan takes as long as 300 short steps,
    and a check as long as one."""

    def __init__(
        self, job, steps, *, step_ms=1, workers=False, is_building=False, idles=True, swing=0
    ):
        """Workers grow from the step that `workers` gives."""
        self.scans, self.checks, self.idle_checks, self.time_ns = [], 0, 0, 0
        self.looks_at_workers = 0

        def workers_have_grown():
            self.looks_at_workers += 1
            return tick >= workers

        schedule, lowest, checked = Schedule(workers_have_grown), None, None
        for tick in range(1, steps + 1):
            sites = MODEL | job(tick)
            free = sites.pop(FREE, 0)
            host = 4000 * MIB + sites.pop(HOST, 0) + free
            in_freed = sites.pop(IN_FREED, 0)
            totals = sum(sites.values()), host
            lowest = tuple(map(min, lowest or totals, totals))
            rises = [total - low for total, low in zip(totals, lowest, strict=True)]
            self.time_ns += step_ms * 10**6
            watch = schedule.watch
            if tick < watch.tick and rises[0] < watch.tensor_rise and rises[1] < watch.host_rise:
                continue
            if watch.idle_ticks and checked == (sites, host, in_freed):
                first, *later = watch.idle_ticks
                schedule.watch = watch._replace(tick=first, idle_ticks=tuple(later))
                self.idle_checks += 1
                continue
            checked = sites, host, in_freed
            now = Progress(True, tick, tick, StepKind.LOOP, self.time_ns, *totals, *rises)
            now = now._replace(heap_bytes=(host - free) // 2 + in_freed, swing=swing)
            lowest = totals
            if schedule.is_due(now, sites, is_building=is_building):
                self.scans.append(tick)
                self.time_ns += 300 * 10**6
                after = now._replace(time_ns=self.time_ns)
                grows = bool(workers) and tick >= workers
                schedule.scanned(now, after, may_grow_unrecorded=grows, has_workers=bool(workers))
            else:
                self.checks += 1
                schedule.postpone(now, 10**6, may_idle=idles)

    @property
    def paid_checks(self):
        """As many as take a two-thousandth of the time."""
        return self.time_ns / 10**6 / 2000

    def between(self, start, end):
        return [tick for tick in self.scans if start <= tick <= end]


def ramp(tick, start, end, rate=MIB):
    return (min(max(tick, start), end) - start) * rate


@pytest.mark.parametrize("step_ms", [1, 100])
def test_a_steady_job_gets_two_scans_and_few_checks(step_ms):
    run = Run(lambda _: {}, 100_000, step_ms=step_ms)
    assert run.scans == [2, 6] and run.checks + run.idle_checks < 80 + run.paid_checks
    assert run.idle_checks > 6 * run.checks


@pytest.mark.parametrize("source", [1, HOST, IN_FREED])
@pytest.mark.parametrize("workers", [False, True])
@pytest.mark.parametrize("start", [0, 30, 333, 1700])
def test_idle_checks_put_no_scan_off(source, workers, start):
    def job(tick):
        return {source: ramp(tick, start, start + 200, 100 * KIB)}

    idle, busy = (Run(job, 2450, workers=workers, idles=idles) for idles in (True, False))
    assert idle.scans == busy.scans and len(idle.between(start + 1, 2450)) >= 2


def test_steady_growth_is_scanned_as_soon_in_quick_steps_as_in_slow_ones():
    quick, slow = (
        Run(lambda tick: {IN_FREED: tick * 9 * KIB}, 200, step_ms=ms) for ms in (0.1, 1000)
    )
    assert quick.scans[2] <= slow.scans[2] * 9 / 8


def test_memory_that_only_moves_to_new_sites_gets_no_scan():
    assert Run(lambda tick: {1 + tick // 100: MIB}, 1000).scans == [2, 6]
    assert len(Run(lambda tick: {1 + tick // 100: (1 + tick // 100) * MIB}, 1000).scans) > 4


def test_a_leak_is_scanned_at_doubling_gaps():
    assert Run(lambda tick: {1: tick * MIB}, 300).scans == [2, 6, 10, 18, 34, 66, 130, 258]


def test_a_long_leak_costs_a_hundredth_of_the_time():
    run = Run(lambda tick: {1: tick * 64 * KIB}, 50_000, step_ms=10)
    assert 8 < len(run.scans) <= run.time_ns / 10**9 * 0.01 / 0.3


@pytest.mark.parametrize("source", [1, HOST])
@pytest.mark.parametrize("workers", [False, True])
@pytest.mark.parametrize("is_building", [False, True])
@pytest.mark.parametrize("step_ms", [1, 1000])
def test_a_late_leak_gets_a_series_at_once(source, workers, is_building, step_ms):
    options = {"workers": workers, "is_building": is_building, "step_ms": step_ms}
    run = Run(lambda tick: {source: ramp(tick, 2150, 2450)}, 2450, **options)
    assert len(run.between(2151, 2175)) >= 3
    assert len(run.between(2151, 2450)) <= 9


@pytest.mark.parametrize("start", [0, 100, 700, 2000])
def test_a_leak_that_does_not_raise_the_size_is_scanned(start):
    run = Run(lambda tick: {IN_FREED: ramp(tick, start, 2450, 256 * KIB)}, 2450)
    assert len(run.between(start + 1, start * 9 // 8 + 30)) >= 3


@pytest.mark.parametrize("workers", [False, True])
@pytest.mark.parametrize("steps", range(8000, 9000, 200))
def test_such_a_leak_in_the_last_seconds_of_a_long_run_is_scanned(steps, workers):
    def job(tick):
        return {IN_FREED: ramp(tick, steps - 50, steps, 256 * KIB)}

    assert len(Run(job, steps, step_ms=100, workers=workers).between(steps - 50, steps)) >= 3


@pytest.mark.parametrize("source", [2, HOST])
def test_a_second_leak_is_news_while_the_first_goes_on(source):
    run = Run(lambda tick: {1: tick * 64 * KIB, source: ramp(tick, 3000, 3100)}, 3100)
    assert not run.between(1000, 3000) and len(run.between(3001, 3100)) >= 3


def test_a_leak_that_becomes_much_faster_is_news():
    run = Run(lambda tick: {1: tick * 8 * KIB + ramp(tick, 3000, 3300)}, 3300)
    assert len(run.between(3001, 3300)) >= 3


@pytest.mark.parametrize("source", [1, HOST])
def test_each_of_a_few_large_jumps_is_scanned(source):
    run = Run(lambda tick: {source: tick // 500 * 64 * MIB}, 2400, workers=True)
    assert all(run.between(jump, jump + 4) for jump in range(500, 2400, 500))


def test_growth_is_scanned_when_it_pauses_and_when_it_goes_on():
    run = Run(lambda tick: {1: ramp(tick, 0, 400) + ramp(tick, 2000, 2100)}, 2100)
    assert run.between(400, 800) and len(run.between(2001, 2100)) >= 2


@pytest.mark.parametrize("source", [2, HOST])
def test_a_leak_in_the_last_fold_is_scanned_below_an_earlier_height(source):
    def job(tick):
        first = 1 if source == 2 else HOST
        return {first: ramp(tick, 0, 300)} if tick < 1000 else {source: ramp(tick, 2000, 2100)}

    assert len(Run(job, 2100).between(2001, 2100)) >= 3


@pytest.mark.parametrize("source", [1, HOST])
@pytest.mark.parametrize("period", [7, 100, 1000])
def test_a_sawtooth_is_not_scanned_for_ever(source, period):
    run = Run(lambda tick: {source: tick % period * MIB}, 60_000, step_ms=1000)
    assert not run.between(30_000, 60_000)
    assert len(run.scans) <= 45 and run.checks < 800 + run.paid_checks


def test_pages_that_malloc_keeps_of_temporaries_get_no_scan():
    def job(tick):
        return {FREE: random.Random(tick).randrange(90 * MIB)}

    assert Run(job, 5000, step_ms=200, swing=100 * MIB).scans == [2, 6]
    assert len(Run(job, 5000, step_ms=200).scans) > 6


@pytest.mark.parametrize(("source", "latest"), [(FREE, 1130), (HOST, 1030), (IN_FREED, 1150)])
def test_growth_beside_temporaries_is_scanned(source, latest):
    run = Run(lambda tick: {source: ramp(tick, 1000, 1500)}, 1500, step_ms=200, swing=100 * MIB)
    assert len(run.between(1001, latest)) >= 3


def test_workers_bring_scans_only_once_they_grow():
    run = Run(lambda _: {}, 10_000, step_ms=200, workers=1000)
    assert run.between(0, 999) == [2, 6] and run.looks_at_workers < 12
    assert 1000 <= run.scans[2] <= 2250 and len(run.scans) >= 5


def test_batches_of_changing_size_cost_little():
    sizes = random.Random(0)
    run = Run(lambda _: {1: sizes.randrange(200 * MIB), HOST: sizes.randrange(8 * MIB)}, 50_000)
    assert len(run.scans) <= 16 and run.checks < 500


def test_growth_in_fits_and_starts_earns_ever_fewer_scans():
    run = Run(lambda tick: {1: tick // 200 * MIB}, 50_000)
    assert len(run.scans) <= 24
    assert max(later - earlier for earlier, later in pairwise(run.scans)) > 2000


def test_a_loop_that_builds_a_data_set_gets_one_series():
    def job(tick):
        return {1: tick * 32 * KIB, HOST: max(tick - 300, 0) * 200 * KIB}

    assert Run(job, 20_000, is_building=True).scans == [2, 6, 10]


def test_a_blocked_scan_is_tried_again_with_more_patience_while_memory_grows():
    schedule, tries = Schedule(lambda: False), []
    for _ in range(4):
        tick = schedule.watch.tick
        now = Progress(True, tick, tick, StepKind.LOOP, 0, tick * MIB, 0, 0, 0)
        assert schedule.is_due(now, {}, is_building=False)
        tries.append((tick, schedule.patience))
        schedule.blocked(now)
    assert tries == [(2, 0.1), (3, 0.1), (5, 0.2), (9, 0.4)]
