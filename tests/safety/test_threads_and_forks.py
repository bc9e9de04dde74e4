"""Other threads and processes go on as they would, whatever a recording is doing."""

import pytest

from programs.safety import threads_and_forks


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_loader_workers(launch_recorded, method):
    done = launch_recorded(threads_and_forks.loader_workers, method)
    assert done.stdout == "91.0\n"
    assert done.stderr.count("LEAK") == done.stderr.count("held by    kept[*]") == 1
    assert done.stderr.count("tensorblame:") == 1  # which names the trace


def test_a_child_forked_during_a_scan_collects_garbage_and_can_record(launch):
    assert launch(threads_and_forks.fork_during_a_scan).stdout == "True 1\n"


def test_threads_train_through_scans_starts_and_stops(launch):
    done = launch(threads_and_forks.training_threads)
    assert (done.stdout, done.stderr) == ("{True}\n", "")


@pytest.mark.parametrize("doomed", ["gradient", "saved tensor"])
def test_no_scan_reads_a_tensor_that_is_being_destroyed(launch, doomed):
    """PyTorch still points to it then. Its last act is to be refused, which asks for a scan."""
    assert (
        launch(threads_and_forks.tensor_being_destroyed, doomed).stdout == "going gone scan scan\n"
    )


def test_no_scan_reads_a_saved_tensor_that_is_being_packed(launch):
    assert launch(threads_and_forks.tensor_being_packed).stdout == "packing packed scan scan 4.0\n"


def test_a_scan_waits_for_operations_and_holds_back_new_ones(launch):
    assert launch(threads_and_forks.operations_during_a_scan).stdout == "[True, True, True] True\n"


def test_the_first_scan_waits_for_a_backward_pass_that_began_before_the_hooks(launch):
    assert launch(threads_and_forks.backward_before_the_hooks).stdout == "backward scan\n"


def test_threads_that_stop_one_recording_together_close_no_other_file(launch):
    assert launch(threads_and_forks.threads_stop_together).stdout == "{('finished', True)}\n"


@pytest.mark.parametrize(("start", "reports"), [("step", 1), ("postmortem", 0)])
def test_daemon_threads_at_exit(launch, start, reports):
    done = launch(threads_and_forks.daemons_at_exit, start)
    assert done.stderr.count("tensors peak") == reports
    assert "Traceback" not in done.stderr and "tensorblame:" not in done.stderr


def test_the_program_can_end_during_a_daemon_threads_scan(launch):
    assert launch(threads_and_forks.end_during_a_scan).stdout == "ended"


def test_a_thousand_recordings_leave_nothing_behind(launch):
    """Each has its pauses and its report. The walks of the heap, at 0.1 s each, are left out."""
    objects, resident, virtual = map(
        int, launch(threads_and_forks.a_thousand_recordings).stdout.split()
    )
    assert objects < 450
    assert resident < 2 << 20
    assert virtual < 300 << 20  # glibc may keep a few threads' stacks and arenas
