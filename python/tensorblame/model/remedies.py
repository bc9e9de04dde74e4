"""What a user can change. wording/remedies.py has the sentence for each action."""

from dataclasses import dataclass
from typing import Literal

from tensorblame.model.oom_actions import OomAction

FindingAction = Literal[
    # For memory whose holder is not known
    "look-in-cpp",
    "record-the-job",
    "scan-in-full",
    "scan-while-growing",
    # For a cycle
    "use-autograd-grad",
    "detach-in-pack-hook",
    "save-for-backward",
    "break-hook-cycle",
    "break-error-cycle",
    "break-closure-cycle",
    "break-view-cycle",
    "free-fsdp-storage",
    "break-cycle",
    # For a callback, a hook, a cache or an error
    "narrow-autocast",
    "unregister-callback",
    "unregister-at-exit",
    "clear-shell-error",
    "clear-shell-results",
    "clear-last-exception",
    "keep-error-text",
    "clear-frames",
    "remove-hooks",
    "keep-no-replica",
    "drain-hook-results",
    "bound-cache",
    "uncache-method",
    "replace-itertools-cycle",
    # For a graph
    "detach-too",
    "detach-from-deleted-model",
    "backward-each-part",
    "detach-items",
    "clear-or-detach",
    "drop-retain-graph",
    "detach-once",
    "detach-summands",
    "update-without-grad",
    "detach-carried",
    "detach-carried-leaf",
    "first-order-updates",
    "create-graph-made-them",
    "no-grad-function",
    "no-grad-line",
    "no-grad-anywhere",
    "grad-mode-per-thread",
    "keep-graphs-if-used",
    # For any other holder
    "keep-no-models",
    "keep-no-layers",
    "clone-view",
    "copy-view",
    "clone-too",
    "release-too",
    "end-threads",
    "cancel-tasks",
    "bound-queue",
    "drain-queue",
    "reduce-comprehension",
    "reduce-items",
    "reduce-or-clear",
    "reduce-or-remove",
    "clear-at-epoch-end",
    "evict-oldest",
    "bound-samples",
    "load-on-demand",
    "unshare-default",
    "unshare-class-attribute",
    "keep-running-result",
    "release",
    "find-library-option",
    "ask-library",
    "delete-checkpoint",
    "register",
    # For memory outside tensors
    "find-native-leak",
    "find-native-leak-or-unscanned",
    "look-in-native-library",
    "schedule-profiler",
    "bound-kernel-cache",
    "stop-recompiling",
    "end-anomaly-mode",
    "bound-memory-history",
    "preallocate-results",
    "set-mmap-threshold",
    "pack-dataset",
    "run-without-workers",
    "free-outside-memory",
    "use-ddp",
    "gather-only-loss",
]
# For the holders in diagnose/fixes/known_holders.py
LibraryAction = Literal[
    "close-figures",
    "clear-axes",
    "delete-adapter",
    "unload-lora",
    "cancel-timers",
    "await-put",
    "limit-submissions",
    "drop-futures",
    "consume-imap",
    "bound-process-queue",
    "reset-metric",
    "reduce-metric-input",
    "reduce-eval-logits",
    "return-no-predictions",
    "log-without-graph",
    "copy-kv-cache",
    "shorten-generation",
    "drop-sparse-momentum",
    "rebuild-optimizer",
    "shorten-lbfgs-history",
    "remove-log-handlers",
    "log-plain-values",
    "reset-compiler",
    "reuse-loader-iterator",
    "tabulate-numbers",
    "reset-mock",
    "drain-warnings",
    "narrow-parametrize-cache",
    "parametrize-once",
    "replace-weight-norm",
    "make-pruning-permanent",
    "free-accelerator",
    "detach-finalizer",
    "zero-private-gradients",
    "evaluate-privately",
    "release-grad-cam",
    "keep-trials-small",
    "advance-tee",
]
Action = FindingAction | LibraryAction | OomAction


@dataclass(frozen=True)
class Remedy:
    """One step of a fix. Each action uses only the fields that its sentence shows."""

    action: Action
    target: str = ""  # what to change, in the program's own names
    other: str = ""  # a second name
    value: str | None = None  # the stored expression, if it may be quoted
    code: str = ""  # to paste
    amount: float = 0  # bytes
    total: float = 0  # what `amount` is compared with
    ratio: float = 0
    steps: tuple["Remedy", ...] = ()  # that it refers to


Fix = tuple[Remedy, ...]
