"""The sentence for each remedy."""

from tensorblame.model.remedies import Action, FindingAction, Fix, Remedy
from tensorblame.units import size
from tensorblame.wording import library_remedies, oom_remedies

_LOOK = "what keeps the results of the allocating line"
_TRACEBACK = "The traceback behind {target} keeps every local of the calls that failed."
_VALUES = "{stored}detach(), or .item() for a number"
_CARRIED = "{target} carries its graph from step to step."
_VIEW = "Each item of {target} shows {size} but is a view that keeps {total_size} alive."
_GROWN = "{target} has kept growing."
_REDUCE = (
    f"{_GROWN} Unless it has a limit that this run did not reach, reduce each item to what you "
    "need before storing it"
)
_UNUSED = "No backward() uses"
_NATIVE = (
    "The cause is unknown: malloc has handed this out, but no tensor or Python object{} accounts "
    "for it. Look for something that is made at every step and needs closing or freeing. "
    "`memray run --native` can show the native stack."
)
_THRESHOLD = "set MALLOC_MMAP_THRESHOLD_=65536."
_DATA_PARALLEL = (
    "DataParallel keeps the gradients, the optimizer state and all outputs on one device."
)

SENTENCES: dict[FindingAction, str] = {
    "look-in-cpp": f"No Python object that holds this memory was found, so look at {_LOOK}. C++ "
    "code, such as an extension's cache, may hold them.",
    "record-the-job": f"Look at {_LOOK}. A snapshot cannot show it, nor whether it has a bound, "
    "as a buffer that is still filling does. Run the job with `tensorblame run SCRIPT` to get the "
    "holder and its fix.",
    "scan-in-full": "The scans could not cover the whole heap, and the holder was not in the part "
    f"that they saw. Look at {_LOOK}, or run it with --full.",
    "scan-while-growing": "No scan saw this memory while it was held, so its holder is unknown. "
    f"Look at {_LOOK}, or call tensorblame.holders() while it grows.",
    "use-autograd-grad": "backward(create_graph=True) ties a tensor to its own .grad, and gc "
    "cannot free that. Use torch.autograd.grad(..., create_graph=True), or set .grad = None after "
    "use.",
    "detach-in-pack-hook": "A saved tensor refers to the node that saved it, and gc cannot free "
    "that. If a pack hook returns the tensor that it was given, return {code} instead.",
    "save-for-backward": "The autograd Function keeps its own output on ctx, so only gc can free "
    "it. Use {code} instead of an attribute, and read ctx.saved_tensors in backward().",
    "break-hook-cycle": "A hook refers to the very tensor or module that it is registered on. Let "
    "it use its own arguments instead, or call .remove() on its handle when it is done.",
    "break-error-cycle": "A function keeps an exception in a variable, and the traceback keeps the "
    "function with all its locals until gc runs. Keep str(error), or del the variable before "
    "returning.",
    "break-closure-cycle": "{target} refers to itself through its closure, so all that it captured "
    "waits for gc. Make it a module-level function, or set {code} after the last call.",
    "break-view-cycle": "A tensor's attributes lead to a view of that same tensor, and gc cannot "
    "free that. Keep a clone() in place of the view, or delete the attribute before dropping it.",
    "free-fsdp-storage": "FullyShardedDataParallel keeps views of each flat parameter on that "
    "parameter, and gc cannot free that. Before deleting the model, and with no zero_grad() first, "
    "run {code} on each of its parameters and their gradients; or give each model a process of "
    "its own.",
    "break-cycle": "Nothing uses these objects, but they refer to each other and so wait for gc. "
    "Break the cycle with a weakref, or call gc.collect() once they are dropped.",
    "narrow-autocast": "No variable holds these tensors, and one torch.autocast block spans many "
    "steps. Its cache keeps each cast input that requires grad until the block ends. Enter "
    "autocast inside the loop, around the forward pass only.",
    "unregister-callback": "{keeper} {target} and all it refers to. Unregister it when its work is "
    "done, or register one that holds only a weakref.",
    "unregister-at-exit": "atexit keeps {target} and all it refers to. When its work is done, run "
    "it yourself and call {code}.",
    "clear-shell-error": "IPython keeps the last error in several places, with every local of the "
    "calls that failed. Replace it with a cell that runs 1/0 and then run gc.collect() in the "
    "next.",
    # %reset forgets the hidden copies of the last three results.
    "clear-shell-results": "IPython keeps each result that it has shown. Run %reset -f out and "
    "then get_ipython().user_ns_hidden.update(_='',__='',___='') to drop them all. print() shows a "
    "tensor without keeping it.",
    "clear-last-exception": f"{_TRACEBACK} Run sys.last_exc = sys.last_value = sys.last_traceback "
    "= None before going on.",
    "keep-error-text": f"{_TRACEBACK} Keep {{code}} in {{other}} instead of the exception.",
    "clear-frames": f"{_TRACEBACK} Run traceback.clear_frames({{other}}).",
    "remove-hooks": "Hooks pile up in {target}, each with all it refers to. Register the hook "
    "once, or keep the handle that registering returns and call {code} when it is done.",
    "keep-no-replica": "DataParallel makes new replicas on every call, and {target} keeps them "
    "with their copies of the weights. Store a name instead of the module.",
    "drain-hook-results": "The hook {other}() adds to {target} more often than anything takes from "
    "it. Skip the calls that are not needed, remove the hook when it is done, or run {code} once "
    "each step has used it.",
    "bound-cache": "{target} caches every call. Tensors and most objects are keyed by identity, so "
    "they never hit: key it on plain values, or bound it with {code}.",
    "uncache-method": "{target} is a cached method, so its cache keeps every self that it was "
    "called on. Use functools.cached_property, or call {code} when an object is done with.",
    "replace-itertools-cycle": "{target} is an itertools.cycle, which keeps every item that it has "
    "given out. Use a generator that runs `while True: yield from {code}`.",
    "detach-too": "Store {stored}detach() too.",
    "detach-from-deleted-model": "The graph behind {target} still reaches the weights of a model "
    "that is otherwise gone. Keep {target}.detach() instead.",
    "backward-each-part": "{target} keeps every graph until its backward(). Call backward() on "
    "each part instead, since gradients add up, and put {stored}detach() into the total.",
    "detach-items": f"Each tensor in {{target}} keeps its graph alive. Store {_VALUES}.",
    "clear-or-detach": "Each tensor in {target} keeps its graph alive, and a loss is computed from "
    "them. If gradients must flow through them, run backward() sooner and {code} after each one. "
    "If not, store {stored}detach().",
    "drop-retain-graph": "If retain_graph=True was added for this, remove it.",
    "detach-once": "{target} keeps its graph alive. Keep {target}.detach(), or .item().",
    "detach-summands": f"{{target}} keeps the graph of all that goes into it. Use {_VALUES}.",
    "update-without-grad": "{target} is updated with autograd on, so it keeps the graph of every "
    "update. Make the updates under torch.no_grad().",
    "detach-carried": f"{_CARRIED} Detach it at the end of each step: {{code}}.",
    "detach-carried-leaf": f"{_CARRIED} Start a new graph after each update: {{code}}.",
    "first-order-updates": "create_graph=True at {other} chains each update of {target} to all "
    "before it. Unless a later backward() differentiates through the updates, pass "
    "create_graph=False and start a new graph after each: {code}. If one does, take fewer steps.",
    "create-graph-made-them": "create_graph=True at {other} builds these graphs, and is needed "
    "only where a loss is computed from the gradients.",
    "no-grad-function": f"{_UNUSED} what {{other}}() computes, so it is better still to put "
    "@torch.no_grad() on it.",
    "no-grad-line": f"{_UNUSED} what {{other}} computes, so it is better still to run that line "
    "under torch.no_grad().",
    "no-grad-anywhere": "This run has no backward(), so it is better still to compute this "
    "under torch.no_grad().",
    "grad-mode-per-thread": "It runs on a thread of its own, where another thread's no_grad() does "
    "not apply.",
    "keep-graphs-if-used": "If a later backward() uses these graphs, they must stay. If not:",
    "keep-no-models": "{target} keeps whole models or optimizers. Keep only the results that you "
    "need, or save each state_dict() to disk.",
    "keep-no-layers": "{target} gains ever more layers or weights. Create them once, or del each "
    "from it when it is no longer used.",
    "clone-view": f"{_VIEW} Store {{stored}}clone().",
    "copy-view": f"{_VIEW} Store {{stored}}copy().",
    "clone-too": "It is also a view of a larger tensor, so add .clone().",
    "release-too": "{other} grows as well, so also remove used items from {target}.",
    "end-threads": "Ever more threads are running {other}(), and each keeps all its variables. "
    "Tell each thread to stop when its work is no longer wanted, wake it if it waits on a queue, "
    "and then call {code}.",
    "cancel-tasks": "Ever more asyncio tasks are waiting{in_other}, and each keeps all its "
    "variables. Call {code} once its result is no longer wanted, as after asyncio.wait() or a "
    "timeout.",
    "bound-queue": "{target} fills faster than it is drained. If another thread drains it, create "
    "it as {code} so that the producer waits. If not, take more out at each step.",
    "drain-queue": "{target} fills, and your code never takes anything out. Call {code} for each "
    "item, or stop putting them in. A maxsize alone would block for ever.",
    "reduce-comprehension": "A comprehension or a call such as list() is collecting the results of "
    "the allocating line. Reduce each one to what you need, or use them one at a time.",
    "reduce-items": f"{_REDUCE}.",
    "reduce-or-clear": f"{_REDUCE}, or run {{code}} once it has been used.",
    "reduce-or-remove": f"{_REDUCE}, or remove each entry with {{code}} when it is done with, or "
    "clear it once all have been used.",
    "clear-at-epoch-end": f"{_REDUCE}, or run {{code}} at the end of {{other}}().",
    "evict-oldest": "{target} is a cache that never forgets. If its keys rarely recur, drop it. "
    "Otherwise evict the oldest entry before adding one: `{code}`.",
    "bound-samples": "{target} is sampled from, and has kept growing. Unless it has a limit that "
    "this run did not reach, make it a {code}, which drops the oldest items.",
    "load-on-demand": "{target} holds the samples of a data set. If they will not all fit, keep "
    "them on disk and load each in __getitem__(), or store them in a smaller dtype.",
    "unshare-default": "{target} is a default argument, which all calls share. Make the default "
    "None, and create the container inside the function.",
    "unshare-class-attribute": "{target} is an attribute of the class {other}, so all its objects "
    "share it and it outlives them. If each should have its own, set {code} in __init__().",
    "keep-running-result": "{target} becomes larger at every step. Keep a running result instead, "
    "or if all of it is needed, as in a cache of keys and values, limit its length.",
    "release": "If it is no longer needed, {code}.",
    "find-library-option": "{target} is what a library's {other}() collects as it runs. Look for "
    "an option of that library that reduces each result or moves it elsewhere, or give it less "
    "data in one call.",
    "ask-library": "{target} is kept by the library {other} and not by your code, so changing it "
    "directly may break the library. Look for its own way to reset, close or limit {code}, or "
    "hand it less.",
    "delete-checkpoint": "load_state_dict() copies the weights, so {target} is a second set. "
    "Delete it afterwards, and load with map_location='cpu' to keep it off the GPU.",
    "register": "Use {value} instead of the {other} self.{target}.",
    "find-native-leak": _NATIVE.format(""),
    "find-native-leak-or-unscanned": "Run it with --full, which scans the whole heap. "
    + _NATIVE.format(" in the part that was scanned"),
    "look-in-native-library": "Native code in {target} has allocated this, and why it stays is "
    "unknown. Close or free what that library makes, or make it once outside the loop.",
    "schedule-profiler": "torch.profiler is running, and keeps every operator's event until it "
    "stops. Give it schedule=torch.profiler.schedule(wait=1, warmup=1, active=3, repeat=1) and "
    "call its step() after each step, or profile only a few steps.",
    "bound-kernel-cache": "Input shapes keep changing, and the CPU kernel cache keeps a kernel for "
    "each. Pad the inputs to a few shapes, or lower ONEDNN_PRIMITIVE_CACHE_CAPACITY and "
    "LRU_CACHE_CAPACITY, which are 1024 by default.",
    "stop-recompiling": "torch.compile keeps compiling new graphs, and keeps each one. Call it "
    "once, outside the loop, and pass dynamic=True if shapes change. TORCH_LOGS=recompiles shows "
    "why it compiles again.",
    "end-anomaly-mode": "Anomaly mode is on, and keeps a traceback for each autograd node. Turn "
    "off detect_anomaly once the fault is found.",
    "bound-memory-history": "PyTorch's memory history is on, and keeps a stack for every "
    "allocation. Give _record_memory_history() a max_entries such as 100000, or turn it off.",
    "preallocate-results": "The small tensors in {target} land between large freed blocks and "
    f"split them up. Write the results into one preallocated tensor, or {_THRESHOLD}",
    "set-mmap-threshold": f"The heap is fragmenting. To keep large blocks out of it, {_THRESHOLD}",
    "pack-dataset": "{target} is {size} of small Python objects. Reading one writes its reference "
    "count, so each forked worker ends up with its own copy. Keep them in one NumPy array or "
    "tensor.",
    "run-without-workers": "Run with num_workers=0, to see whether it grows there too and what "
    "holds it.",
    "free-outside-memory": "This line takes device memory through a library or extension other "
    "than PyTorch's allocator, and nothing gives it back. Free it with that library's own call, or "
    "create it once outside the loop. torch.cuda.empty_cache() cannot release it.",
    "use-ddp": f"{_DATA_PARALLEL} Use DistributedDataParallel.",
    "gather-only-loss": f"{_DATA_PARALLEL} Compute the loss inside forward(), so that only scalars "
    "are gathered, or use DistributedDataParallel.",
}
_ALL: dict[Action, str] = dict(
    [*SENTENCES.items(), *library_remedies.SENTENCES.items(), *oom_remedies.SENTENCES.items()]
)


def word_remedy(remedy: Remedy) -> str:
    return _ALL[remedy.action].format(
        **vars(remedy),
        size=size(remedy.amount),
        total_size=size(remedy.total),
        stored=f"{remedy.value}." if remedy.value else "the value's .",
        in_other=f" in {remedy.other}()" if remedy.other else "",
        keeper=f"{remedy.other}() keeps" if remedy.other else "C code keeps the callback",
        holder=remedy.target or "an unknown holder",
        fix=word_fix(remedy.steps),
    )


def word_fix(fix: Fix) -> str:
    return " ".join(map(word_remedy, fix))
