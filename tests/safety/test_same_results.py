"""A job computes the same, and frees the same tensors at the same moments, recorded or not."""

import json

from programs.safety import same_results
from support import run_script


def test_losses_gradients_random_state_and_lifetimes(launch):
    plain, recorded = (
        json.loads(launch(same_results.training, way).stdout) for way in ("plain", "recorded")
    )
    assert plain.count(["freed", "batch"]) == 16
    assert recorded == plain


def test_cycles_are_collected_in_the_same_steps(launch):
    launch(same_results.collection_of_cycles)


def test_a_thread_can_switch_the_collector_during_a_scan(launch):
    assert launch(same_results.collector_switched_off).stdout == "[True] False\n"


def test_the_program_can_still_choose_its_temporary_folder(tmp_path):
    program = (
        "import os, tempfile\nos.environ['TMPDIR'] = os.getcwd(); print(tempfile.gettempdir())"
    )
    assert run_script(tmp_path, program)[0].stdout == f"{tmp_path}\n"


def test_an_error_that_cannot_be_printed_passes_through(launch):
    done = launch(same_results.unprintable_error)
    assert (done.stdout, done.stderr.count("tensorblame:")) == ("caught\n", 0)


def test_a_scan_keeps_no_autograd_function_alive(launch):
    assert launch(same_results.autograd_function).stdout == "None\n"
