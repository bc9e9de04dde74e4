"""Runs `tensorblame fit`, and the scripts that it is asked about."""

import importlib.util
import json

import torch

from support import PROGRAMS

FORKING = PROGRAMS / "fit/forking.py"
SMALL_HOST = ("--no-remedies", "--memory", "1MiB")  # which ends the search at once

# A GPU's libraries take workspaces that follow no law. Before 2.12, the driver's addresses matter.
IS_EXACT = importlib.util.find_spec("gpusim_oracle") and torch.__version__ >= "2.12"
WITHIN = 0 if IS_EXACT else 0.15


def fit(launch, *program, flags=("--no-remedies",), status=0, **variables):
    """The JSON answer, with the knob in KNOB and the probes forked."""
    arguments = ("--env", "KNOB", "--json", "-", *flags, *program)
    return json.loads(launch(FORKING, *arguments, status=status, **variables).stdout)


def said(answer):
    return " ".join(answer["limits"])


def remedies(answer):
    return {remedy["name"]: remedy for remedy in answer["remedies"]}


def assert_runs(launch, script, value, **variables):
    launch(script, KNOB=value, STEPS=20, **variables)


def assert_is_edge(launch, script, value, within=0, **variables):
    """It runs for 20 steps, and a value larger by that share does not."""
    assert_runs(launch, script, value, **variables)
    failed = launch(script, KNOB=int(value * (1 + within)) + 1, STEPS=20, status=1, **variables)
    assert "OutOfMemoryError" in failed.stderr
