"""The sentences on what a comparison of two runs cannot tell."""

from tensorblame.model.diff import Blindness, Caveat, CaveatCode, Side

CAVEATS: dict[CaveatCode, str] = {
    "damaged": "A trace of {run} is damaged or ends early, so its peak may be missing.",
    "fault": "Part of the recording of {run} failed, so its figures may be wrong.",
    "ran-out": "{run} ran out of memory, so it needed more than its peak.",
    "cut-short": "{run} failed or was killed, and may not have reached its peak.",
    "running": "{run} has not ended, and may not have reached its peak.",
    "no-tensors": "No tensor was recorded in {run}.",
    "partial-peak": "The peak of {run} is not fully known. Its own report says why.",
    "dump-only": "{run} has no usable history, so its peak is only the state at the dump.",
    "ranks-missing": "Some ranks of {run} have no readable trace.",
    "only-device": "Only {run} used {subject}.",
    "other-world-size": "{run} has {subject} ranks, and {other_run} has {other}.",
    "one-step": "{run} made no second step, so its peak may lack an optimizer's state.",
    "grows-with-steps": "{run} made {subject} steps and {other_run} made {other}. Memory grows in "
    "{run}, so part of the change comes from that.",
    "other-device": "{subject} in {run} is compared with {other} in {other_run}.",
    "other-torch": "{run} ran on PyTorch {subject}, and {other_run} on {other}.",
    "snapshot-and-trace": "{run} is a snapshot, which has no CPU tensors or modules, and whose "
    "categories come from stacks alone.",
    "snapshot-steps": "The history of {run} begins late, so its peak is that of the events since.",
    "unrelated": "The runs have little code in common, and may be of different programs.",
    "no-outline": "Not all of the source is known for both runs. There, lines were matched by "
    "their order and by what they allocate.",
}

BLINDNESS: dict[Blindness, str] = {
    "snapshot": "{run} is a snapshot, which shows no holders.",
    "device": "{run} did not use such devices.",
    "driver": "{run} did not record the driver's memory.",
    "rank": "{run} has none of the ranks that it is on.",
    "flawed": "The recording of {run} is damaged or incomplete.",
    "inconclusive": "{run} cannot show whether memory grows. Its own report says why.",
    "unscanned": "{run} ended early, or its heap was not scanned as far.",
    "shorter": "{run} is shorter, and {other_run} did not show it in so few steps either.",
    "not-run": "{run} still has the function that allocates it, but allocated nothing there.",
    "source": "The source of {other_run} is gone, and without its source {run} would show it too.",
}


def _runs(side: Side) -> dict[str, str]:
    return {"run": side.upper(), "other_run": "OLD" if side == "new" else "NEW"}


def word_caveat(caveat: Caveat) -> str:
    return CAVEATS[caveat.code].format(**vars(caveat), **_runs(caveat.side))


def word_blindness(blindness: Blindness, seen_in: Side) -> str:
    return BLINDNESS[blindness].format(**_runs("old" if seen_in == "new" else "new"))
