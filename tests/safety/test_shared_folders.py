"""Traces in a folder that other attempts, containers and machines use, with or without locks."""

import os
import signal

import pytest
from traces import CHURN, KILL, NFS, QUICK_LEAK, rates_in, trace_in, warnings_of

from tensorblame.cli.inputs import Inputs
from tensorblame.formats.tbt.reader import read_trace
from tensorblame.report import report_on

LOCKS = pytest.mark.parametrize("locks", ["none", "local"])

START = """
        from tensorblame.formats.tbt import liveness
        from tensorblame.formats.tbt.reader import read_trace

        def start_job(path="run.tbt", *, elsewhere=False):
            reading, writing = os.pipe()
            if child := os.fork():
                os.read(reading, 1)
                return child
            if elsewhere:
                liveness._process_table = lambda: "another machine's"
            session.start(Owner.PROFILE, Recording(path))
            os.write(writing, b"."), time.sleep(100)

        def kill(child):
            os.kill(child, signal.SIGKILL), os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)

        def show_ending():
            print(read_trace("run.tbt").ended, flush=True)

        def record():
            try:
                with recording("run.tbt") as running:
                    print(running.file.path, flush=True)
            except tensorblame.TensorblameError:
                print("refused", flush=True)

        leave_out_heap_walks()
"""


def names(folder):
    return sorted(path.name for path in folder.iterdir() if ".tbt" in path.name)


@pytest.mark.parametrize("rank", ["", ".rank1"])
def test_a_restart_with_the_same_process_id_keeps_the_earlier_trace(launch, tmp_path, rank):
    program = """
        from tensorblame.cli import main, run

        run._default_trace = lambda _: "train-1.tbt"
        open("train.py", "w").write("from jobs import *\\nimport os, signal\\n" + sys.argv[1])
        sys.argv[1:] = ["run", "--json", "report.json", "train.py"]
        main.main()
    """
    ranks = {"RANK": 1, "WORLD_SIZE": 2} if rank else {}
    launch(program, f"{QUICK_LEAK}; {KILL}", status=-signal.SIGKILL, **ranks)
    done = launch(program, "leave_out_heap_walks(); leak(2)", **ranks)
    first, second = f"train-1{rank}.tbt", f"train-1{rank}.2.tbt"
    assert (names(tmp_path), f"recording to {second}" in done.stderr) == ([second, first], True)
    assert rates_in(report_on(read_trace(str(tmp_path / first)))) == [1 << 18]
    assert (tmp_path / f"report{rank}.json").exists()
    report = Inputs([str(tmp_path)]).report(with_charts=False)
    assert report.steps == 2
    assert [limit for limit in report.limits if limit.endswith(f"{first}, which has a problem.")]


def test_a_default_name_that_gains_a_rank_replaces_nothing(launch, tmp_path):
    program = """
        from tensorblame.record.system.ranks import Place

        leave_out_heap_walks()
        for _ in range(2):
            with recording("run.tbt", is_default_path=True) as running:
                running.file.rename_for(Place("rank1", 1, 2))
                os.closerange(3, 4096)
    """
    assert warnings_of(launch(program)) == []
    assert names(tmp_path) == ["run.rank1.2.tbt", "run.rank1.tbt"]
    assert {read_trace(str(tmp_path / name)).ended for name in names(tmp_path)} == {"finished"}


@LOCKS
def test_a_job_on_this_machine_is_known_to_run_or_to_be_dead(launch, locks):
    program = f"""{START}
        job = start_job()
        show_ending(), record(), kill(job), show_ending(), record()
    """
    done = launch(program, DISK_TYPE=NFS, DISK_LOCKS=locks)
    assert done.stdout.split() == ["running", "refused", "killed", "run.tbt"]


def test_a_process_that_has_the_writers_id_is_not_the_writer(launch):
    program = f"""{START}
        from dataclasses import replace

        earlier = replace(liveness.Process.this(), started=1)
        liveness.Process.this = lambda: earlier
        kill(start_job()), show_ending()
    """
    assert launch(program, DISK_LOCKS="none").stdout == "killed\n"


@pytest.mark.parametrize(
    ("disk", "seen"),
    [
        ({}, "running killed killed"),
        ({"DISK_TYPE": NFS}, "running unknown killed"),
        ({"DISK_TYPE": NFS, "DISK_LOCKS": "none"}, "unknown unknown killed"),
        ({"DISK_LOCKS": "local"}, "unknown unknown unknown"),
    ],
)
def test_a_job_in_another_container_or_on_another_machine(launch, disk, seen):
    program = f"""{START}
        job = start_job(elsewhere=True)
        show_ending(), kill(job), show_ending()
        os.utime("run.tbt", (time.time() - 300,) * 2), show_ending()
    """
    assert launch(program, **disk).stdout.split() == seen.split()


def test_an_idle_job_shows_other_machines_that_it_lives_and_keeps_its_trace(launch, tmp_path):
    program = f"""{START}
        start_job(elsewhere=True)
        time.sleep(0.1), os.utime("run.tbt", (0, 0))
        while os.path.getmtime("run.tbt") == 0:
            time.sleep(0.05)
        print(read_trace("run.tbt").info.limits[-1].code), record()
    """
    limit, path = launch(program, DISK_TYPE=NFS, DISK_LOCKS="none").stdout.splitlines()
    assert (limit, path) == ("may-be-running", "run.2.tbt")


@LOCKS
def test_siblings_that_race_for_one_name_each_get_a_file(launch, tmp_path, locks):
    program = """
        import multiprocessing
        fork = multiprocessing.get_context("fork")
        barrier = fork.Barrier(6)

        def work():
            barrier.wait()
            with recording("run.tbt"):
                barrier.wait(60)

        del sys.modules["torch"]
        for _ in range(4):  # the later rounds race to replace old traces
            processes = [fork.Process(target=work) for _ in range(6)]
            [process.start() for process in processes], [process.join() for process in processes]
            assert [process.exitcode for process in processes] == [0] * 6
    """
    launch(program, DISK_TYPE=NFS, DISK_LOCKS=locks)
    traces = [read_trace(str(tmp_path / name)) for name in names(tmp_path)]
    assert [(trace.ended, trace.damage) for trace in traces] == [("finished", [])] * 6


def test_a_job_that_is_killed_while_it_claims_the_name_blocks_no_other(launch, tmp_path):
    program = f"""{START}
        from tensorblame.record import trace_name as claims

        claims._LONGEST_TURN = 1000
        if not os.fork():
            with claims.claim("run.tbt", None):
                {KILL}
        os.wait(), record()
    """
    assert (launch(program).stdout, names(tmp_path)) == ("run.tbt\n", ["run.tbt"])


def test_the_job_does_not_wait_for_a_file_server(launch_recorded, tmp_path):
    program = f"""
        import ctypes
        calls = ctypes.c_long.in_dll(ctypes.CDLL(None), "calls_on_main_thread")
        before = calls.value
        leave_out_heap_walks()
        {CHURN.format(100_000)}
        leak()
        print(calls.value - before)
    """
    done = launch_recorded(program, DISK_TYPE=NFS)
    assert (done.stdout, warnings_of(done)) == ("0\n", [])
    assert os.path.getsize(tmp_path / "run.tbt") > 1 << 19
    trace = trace_in(tmp_path)
    assert (trace.damage, rates_in(report_on(trace))) == ([], [1 << 18])


@pytest.mark.parametrize("disk", [{"DISK_TYPE": NFS}, {"DISK_CANNOT_MAP": 1}])
def test_a_job_that_hangs_and_is_killed_leaves_every_event(launch_recorded, tmp_path, disk):
    program = f"""
        from tensorblame.formats.tbt.reader import read_trace

        leave_out_heap_walks()
        {CHURN.format(777)}
        while 777 not in [site.calls for site in read_trace("run.tbt").sites]:
            time.sleep(0.01)
        {KILL}
    """
    assert warnings_of(launch_recorded(program, status=-signal.SIGKILL, **disk)) == []
    trace = trace_in(tmp_path)
    assert (trace.ended, trace.damage) == ("killed", [])


def test_a_capped_trace_goes_round_without_mapping(launch, tmp_path):
    """It is read after each step, as a kill at that moment would leave it."""
    program = f"""
        from tensorblame.extension import core
        from tensorblame.formats.tbt.header import read_header
        from tensorblame.formats.tbt.reader import read_trace

        leave_out_heap_walks()
        kept = []
        with recording("run.tbt", cap=1 << 20), open("run.tbt") as file:
            for _ in range(30):
                kept.append(torch.empty(7001, dtype=torch.uint8))
                {CHURN.format(9000)}
                core.mark_step()
                assert read_trace("run.tbt").damage == []
            print(read_header(file.fileno(), "").generation)
    """
    assert int(launch(program, DISK_TYPE=NFS).stdout) >= 3
    trace = trace_in(tmp_path)
    assert (trace.ended, trace.steps, trace.damage) == ("finished", 30, [])
    assert 30 * 7001 in [site.live_bytes for site in trace.sites]
    assert 30 * 9000 in [site.calls for site in trace.sites]
    assert (tmp_path / "run.tbt").stat().st_size <= 1 << 20


def test_kill_9_at_random_moments_without_mapping(launch, tmp_path):
    program = f"""
        import random
        from tensorblame.extension import core

        def work(name, steps_done):
            with recording(name, cap=1 << 18):
                for step in range(10**9):
                    {CHURN.format(1000)}
                    core.mark_step()
                    if step % 10 == 0:
                        core.flush(), os.write(steps_done, b".")

        leave_out_heap_walks()
        random.seed(0)
        for number in range(12):
            reading, writing = os.pipe()
            child = os.fork() or work(f"{{number}}.tbt", writing)
            flushes = len([os.read(reading, 1) for _ in range(random.randint(1, 6))])
            time.sleep(random.random() / 50)
            os.kill(child, signal.SIGKILL), os.waitpid(child, 0)
            print(flushes * 10 - 9)
    """
    for number, steps in enumerate(launch(program, DISK_TYPE=NFS).stdout.splitlines()):
        trace = read_trace(str(tmp_path / f"{number}.tbt"))
        assert (trace.ended, trace.damage) == ("killed", [])
        assert trace.steps >= int(steps)
    assert number == 11
