"""The sentence for each limit."""

from tensorblame.model.limits import Limit, LimitCode
from tensorblame.units import counted, size

_DRIVER_EVENTS = "Driver allocations and kernel launches"
_LEFT_TO_PROFILER = "are not recorded once torch.profiler has started. The profiler loses nothing."
_DISAGREE = "on {subject} and the recording {total_size}, so the figures for"
_TOO_FEW_STEPS = "With {steps}, a leak cannot be told from warm-up."
_OTHER_JOB = "Left out, as it is of another job or an earlier attempt: {{subject}}{}{{more_files}}."
_PARTLY_TIMED = (
    "of the {total:,} launches, from early in the run, and are not its totals. `--full` times "
    "every kernel."
)

SENTENCES: dict[LimitCode, str] = {
    "fault": "tensorblame gave up {subject}: {detail}.",
    "scan-busy": "A heap scan was left out, because {detail}.",
    "scan-in-backward": "The last heap scan was left out, because a backward pass was running.",
    "heap-unread": "malloc does not tell its bytes in use, or is too slow to. So growth in its "
    "heap shows only once the process becomes larger.",
    "earlier-cpu-tensors": "Not all CPU tensors from before the recording could be listed, so the "
    "CPU's totals may be too low. Start recording earlier to count them.",
    "earlier-blocks-unlisted": "This CUDA allocator lists no blocks, so tensors from before the "
    "recording are not counted.",
    "earlier-blocks-lumped": "There were over {amount:,} CUDA blocks before the recording began. "
    "Their bytes are counted, but their holders are not known.",
    "workers-left-out": "The workers' memory leaves out the {amount:,} started last.",
    "tensors-disagree": f"PyTorch counts {{size}} allocated {_DISAGREE} tensors there are not "
    "reliable.",
    "segments-disagree": f"PyTorch counts {{size}} reserved {_DISAGREE} memory outside PyTorch "
    "there are not reliable.",
    "no-cupti": f"{_DRIVER_EVENTS} were not recorded. {{detail}}",
    "cupti-left-to-profiler": f"{_DRIVER_EVENTS} {_LEFT_TO_PROFILER}",
    "times-left-to-profiler": f"GPU times of kernels {_LEFT_TO_PROFILER}",
    "records-refused": "{detail}",
    "records-dropped": "CUPTI dropped {amount:,} activity records, so GPU times are too low.",
    "records-unjoined": "{amount:,} kernels could not be tied to a launch and have no line.",
    "records-disagree": "{amount:,} of CUPTI's memory records disagree with its callbacks, so "
    "memory outside PyTorch may be miscounted.",
    "worded": "{detail}",
    "cut-off": "The trace is cut off or damaged. This report covers only the part before the "
    "damage.",
    "damaged": "The trace is cut off or damaged, and any figure here may be wrong.",
    "stopped-early": "Recording stopped before the program did, so the end of the run is missing.",
    "note-too-large": "The trace's note {subject!r} was left out: a note may unpack to {size}, and "
    "all together to {total_size}.",
    "note-damaged": "The trace's note {subject!r} is damaged and was left out.",
    "may-be-running": "The program has not ended by itself. It ran on another machine or in "
    "another container, so whether it still runs or was killed is unknown.",
    "too-many-names": "The program made more distinct names or stacks than a trace keeps, as "
    "generated code can. The later ones are listed as {subject}; no bytes are left out.",
    "events-contradict": "The events on {subject} do not lead to its final blocks, as when some "
    "actions are skipped. They were left out, so its peak is only the state at the dump.",
    "no-history": "The snapshot has no history for {subject}, so its peak is only the state at the "
    "dump. Call torch.cuda.memory._record_memory_history() first.",
    "history-begins-late": "The history of {subject} begins with {size} already allocated. The "
    "peak is that of the events since.",
    "sizes-rounded": "Blocks on {subject} are rounded in an unknown way, so its peak is "
    "approximate.",
    "no-report": "No report could be made in this process, so nothing is known.",
    "part-failed": "{subject} failed, so this report is incomplete: {detail}",
    "no-holders": "A PyTorch snapshot has only the CUDA allocator's blocks, sorted here by their "
    "stacks. To see what holds them, record the job with `tensorblame run SCRIPT`.",
    "no-device-size": "It has neither the device's size, nor other processes, nor a cap on this "
    "one. `tensorblame explain` reads those from the error's text.",
    "error-caught": "The program caught the error, and went on to step {amount:,}.",
    "no-torch": "The program did not import torch, so nothing was recorded.",
    "no-steps": "No steps were found in it, so it cannot show whether memory grows.",
    "too-few-steps": _TOO_FEW_STEPS,
    "steps-not-counted": f"{_TOO_FEW_STEPS} Run at least {{total}}, and if they are not counted, "
    "mark them with @tensorblame.step.",
    "never-scanned": "The heap was never scanned, so only tensors could be seen to grow.",
    "attached": "The recording has only {steps} of a longer job, so slower or rarer growth cannot "
    "show. `attach --seconds` records for longer.",
    "grew-before-scans": "Its host memory grew by {size} in {total:,} steps, which is too few to "
    "tell whether that is a leak. Run for longer, or with fewer workers.",
    "scan-short-of-memory": "Memory was short, so a scan covered only part of the heap. It did not "
    "look for garbage, or for what only C code holds.",
    "scan-sampled": "A scan took a sample of each large container, so their sizes are estimates. "
    "`--full` scans all.",
    "scan-cut-short": "The heap is large, so a scan left out the objects that lie deepest.",
    "scan-missed": "A partial scan found no holder for {size} of tensors.",
    "partly-timed": f"GPU times cover {{amount:,}} {_PARTLY_TIMED}",
    "partly-timed-so-far": f"GPU times cover {{amount:,}} or more {_PARTLY_TIMED}",
    "ranks-from-names": "These files hold no ranks, so those in their names are used.",
    "ranks-from-order": "These files hold no ranks, and may not be of one job. They are numbered "
    "in order, from {subject} as rank 0 to {detail} as rank {amount}.",
    "ranks-missing": "There is no readable trace of {subject}.",
    "not-one-job": "These {amount:,} traces are of separate runs, and not ranks of one job.",
    "process-unrecorded": "Process {amount} ({subject}) used PyTorch and was not recorded. Its "
    "Python needs tensorblame, and no -I or -E. A script that sets PYTHONPATH must keep what is "
    "there, as in PYTHONPATH=src:$PYTHONPATH.",
    "more-unrecorded": "Also not recorded: {amount:,} more.",
    "children-missing": "{subject} has lost {amount:,} trace{s} of its children. Keep the folder "
    "{detail} beside it.",
    "killed-for-memory": "As the job failed, the kernel killed a process for lack of memory.",
    "file-unreadable": "A file is left out: {detail}.",
    "rank-unreadable": "Rank {amount} is left out: {detail}.",
    "more-unreadable": "Also left out: {amount:,} more unreadable file{s}.",
    "other-job": _OTHER_JOB.format(""),
    "other-job-has-problem": _OTHER_JOB.format(", which has a problem"),
    "other-job-ran-out": _OTHER_JOB.format(", which ran out of memory"),
    "more-jobs": "Also left out: {amount:,} more job{s}.",
}


def word_limit(limit: Limit) -> str:
    return SENTENCES[limit.code].format(
        **vars(limit),
        size=size(limit.amount),
        total_size=size(limit.total),
        steps=counted(limit.amount, "step"),
        s="s" * (limit.amount != 1),
        more_files=f", and {counted(limit.amount, 'more file')}" if limit.amount else "",
    )
