"""The sentence for each remedy after running out of memory."""

from tensorblame.model.oom_actions import OomAction

_EXPANDABLE = "Set {target}=expandable_segments:True"
_THEN = "A step then needs {size} at any batch."
_KEEPS_BATCH = "which keeps the effective batch size"
_RECOMPUTES = "to recompute activations in place of saving them: they take {size} so far."
_FUSED = f"which needs no temporary copy of the parameters. {_THEN}"
_STATE = "Use an optimizer with little or no state"
_SHARD = "Shard the model over {ratio:.0f} such devices"
_EACH = "Each then needs {size} at any batch, and the layers that it gathers."
_MODELS = (
    "The device holds {size} of parameters in {target}. If the job has finished with a model, "
    "delete it and its optimizer"
)
_RECORD = "to see what holds the memory, such as a leak or an earlier model."

SENTENCES: dict[OomAction, str] = {
    # Memory that is held
    "free-holder": "Free {size} held by {holder}. {fix}",
    "smaller-batch-delays": "While that grows, a smaller batch only puts the failure off.",
    "release-model": f"{_MODELS}, then call gc.collect().",
    "release-flat-model": f"{_MODELS}. gc cannot free one in FullyShardedDataParallel, so first "
    "run tensor.untyped_storage().resize_(0) on each of its parameters and their gradients.",
    "release-earlier-model": "If another model ran in this process, it may still be held. Delete "
    "it, its optimizer and any loss or output that was kept, then call gc.collect(); or give each "
    "model a process of its own.",
    "move-other-tensors": "{size} is in other tensors than the model's and the batch's. Free them, "
    "or keep them on the CPU and move one batch at a time.",
    # One request
    "shrink-tensor": "Make this one tensor at least {ratio:,.1f} times smaller, or compute it in "
    "chunks. Check the shapes at the failing line for an unintended broadcast, or an N x N matrix "
    "that scaled_dot_product_attention can do without.",
    "check-shapes": "Print the shapes at the last line of your code in the traceback. Look for an "
    "unintended broadcast such as (N, 1) with (N,), or a size computed from a wrong value.",
    "freeing-memory-useless": "Freeing memory, empty_cache() and allocator settings will not help.",
    "freeing-tensors-useless": "Freeing other tensors will not help.",
    # The batch
    "shrink-batch": f"Use a smaller batch, with gradient accumulation, {_KEEPS_BATCH}.",
    "trainer-shrink-batch": "Lower per_device_train_batch_size in TrainingArguments, and raise "
    f"gradient_accumulation_steps by the same factor, {_KEEPS_BATCH}.",
    "lightning-shrink-batch": "Lower the DataLoader's batch_size, and raise "
    f"Trainer(accumulate_grad_batches=...) by the same factor, {_KEEPS_BATCH}.",
    "accelerate-shrink-batch": "Lower the DataLoader's batch_size, and raise "
    f"Accelerator(gradient_accumulation_steps=...) by the same factor, {_KEEPS_BATCH} if the step "
    "runs under accelerator.accumulate(model).",
    "shrink-sample": "The batch has one sample already. Make it shorter or smaller, or process it "
    "in chunks.",
    "shrink-evaluation-batch": "Use a smaller batch here. No gradient is computed, so it need not "
    "be that of training.",
    "trainer-shrink-evaluation-batch": "Lower per_device_eval_batch_size in TrainingArguments. It "
    "is 8 unless set, whatever the batch of training.",
    "lightning-shrink-evaluation-batch": "Lower the batch_size of the DataLoader for validation, "
    "testing or prediction.",
    "find-largest-batch": "The step did not reach its own peak, so this run cannot tell the "
    "largest batch that fits. This can: tensorblame fit SCRIPT --batch-size {{batch}}",
    "bound-input": "Keep {target} within {other}, which ran before: truncate or resize large "
    "samples, or put fewer of them in a batch.",
    "bound-batch-size": "Limit the size of a batch: the latest steps allocate {ratio:.1f} times as "
    "much as the first ones.",
    "generate-less": "Give generate() fewer or shorter prompts at a time, or lower max_new_tokens "
    "or num_beams. Its cache of keys and values grows with each.",
    "turn-autograd-off": "Run this under torch.no_grad(), unless backward() follows. The model is "
    "in eval mode, yet autograd is on and has saved {size}.",
    "checkpoint": f"Run the layers of {{target}} through torch.utils.checkpoint, {_RECOMPUTES}",
    "transformers-checkpoint": f"Call model.gradient_checkpointing_enable(), {_RECOMPUTES}",
    "trainer-checkpoint": f"Set gradient_checkpointing=True in TrainingArguments, {_RECOMPUTES}",
    "trainer-offload-outputs": "Set eval_accumulation_steps=1 in TrainingArguments. Without it, "
    "Trainer joins the predictions for the whole evaluation set on the device.",
    "trainer-reduce-outputs": "If the metrics need less than all the logits, pass Trainer a "
    "preprocess_logits_for_metrics that reduces them, such as with argmax. That spares RAM too.",
    "free-at-least": "Free at least {size}; the rest of the step may need more. Use a smaller "
    "batch (with gradient accumulation) or input, mixed precision, activation checkpointing, and "
    "torch.no_grad() wherever no backward pass follows.",
    "free-for-engine": "That must free at least {size}; later requests may need more.",
    "unburden-first-device": "DataParallel puts the whole input batch, the gathered outputs, the "
    "loss, the summed gradients and the optimizer's state on its first device, which therefore "
    "fills first. Compute the loss inside forward(), or use DistributedDataParallel.",
    "even-out-replicas": "The replicas get unequal work. Use a batch that divides evenly among the "
    "devices, and look for code in forward() that depends on the device or on the data.",
    # What does not depend on the batch
    "smaller-batch-useless": "A smaller batch will not help.",
    "fuse-optimizer": f"Pass fused=True to {{target}}, {_FUSED}",
    "step-one-by-one": f"Pass foreach=False to {{target}}, {_FUSED}",
    "trainer-fuse-optimizer": f'Set optim="adamw_torch_fused" in TrainingArguments, {_FUSED}',
    "view-buckets": "Pass gradient_as_bucket_view=True to DistributedDataParallel, which then "
    f"keeps no second copy of the gradients. {_THEN}",
    "lighter-optimizer": f"{_STATE}, such as Adafactor, or SGD without momentum and with "
    f"foreach=False: {{target}} keeps {{total_size}}. {_THEN}",
    "trainer-lighter-optimizer": f'{_STATE}, as with optim="adafactor" in TrainingArguments: '
    f"{{target}} keeps {{total_size}}. {_THEN}",
    "lighten-optimizer-step": "It failed in the optimizer's step, where the batch matters little. "
    "Use fused=True or foreach=False, or an optimizer with less state, such as Adafactor or SGD.",
    "halve-precision": "Keep the weights in bfloat16, with model.to(torch.bfloat16); autocast "
    f"leaves them in float32. {_THEN}",
    "lightning-halve-precision": 'Keep the weights in bfloat16, with Trainer(precision="bf16-true")'
    f'; "bf16-mixed" leaves them in float32. {_THEN}',
    "train-fewer": "Train fewer parameters, by freezing layers or with LoRA. With all of them "
    "frozen, the model takes {size}.",
    "freeze-untrained": "Call requires_grad_(False) on the parameters that no optimizer trains. If "
    "backward() reaches them, their gradients take {size}.",
    "shard": f"{_SHARD} with FSDP. {_EACH}",
    "trainer-shard": f"{_SHARD}, with fsdp or deepspeed in TrainingArguments. {_EACH}",
    "lightning-shard": f'{_SHARD}, with Trainer(strategy="fsdp"). {_EACH}',
    "accelerate-shard": f"{_SHARD}, with `accelerate launch --use_fsdp`. {_EACH}",
    "shard-further": "Shard the model over {ratio:.0f} times as many devices. Each then needs "
    "{size} at any batch.",
    "gather-less": "FSDP gathers {size} of parameters at once, whatever the batch. Wrap each layer "
    "by itself, with auto_wrap_policy or with fully_shard() on each, and let it reshard after its "
    "forward pass, as it does by default.",
    "gathered-on-top": "These figures leave out the layers that FSDP gathers, and their whole "
    "gradients.",
    "smaller-model": "The parameters alone take {size}. Use a smaller model, or keep its weights "
    "in fewer bits.",
    "load-in-half-precision": "Convert the model to bfloat16 before it goes to the device, as with "
    'model.to("cuda", torch.bfloat16). It then takes {size}.',
    "load-less": "Load a smaller model or one with fewer bits a weight, or spread it over several "
    'devices, as from_pretrained(device_map="auto") does.',
    # The allocator
    "expandable-fits": f"{_EXPANDABLE}. In a replay with it, this step fits, and so do further "
    "ones like it.",
    "expandable-serves": f"{_EXPANDABLE}. In a replay with it, this request fits. What follows may "
    "need more.",
    "expandable-fails": "expandable_segments will not help: a replay with it runs out too.",
    "try-expandable": f"{_EXPANDABLE} to win back up to {{size}}. The rest of the step may need "
    "more than that.",
    "use-expandable": f"{_EXPANDABLE}, which could reuse {{size}} of the free blocks.",
    "limit-splitting": "Set {target}=max_split_size_mb:128 (PyTorch 1.10 on), which keeps large "
    "blocks whole, to win back up to {size}. expandable_segments:True needs Linux and PyTorch 2.1.",
    "expandable-already-on": "expandable_segments is on already. Keep tensor shapes constant to "
    "win back up to {size}.",
    "expandable-useless": "expandable_segments will not help: the free blocks hold too few whole "
    "pages.",
    "allocate-lasting-first": "Allocate what lasts before the temporaries, or copy it into one "
    "preallocated tensor. If shapes vary, pad to a few and run the largest first.",
    "settings-useless": "Allocator settings will not help: at best they win back {size}.",
    "settings-only-delay": "Allocator settings will not help for long: at best they win back "
    "{size}.",
    "share-graph-pools": "Capture fewer CUDA graphs, or let them share a pool: the idle {size} in "
    "their pools serves nothing else.",
    "empty-cache": "Call torch.cuda.empty_cache() before this call: PyTorch caches {size} that "
    "other libraries cannot use.",
    "emptying-useless": "Calling torch.cuda.empty_cache() will not help.",
    "collecting-useless": "Calling gc.collect() and torch.cuda.empty_cache() will not help.",
    # A cap
    "raise-fraction": "Remove the cap, or raise it to at least {ratio:.2f}. It comes from "
    "set_per_process_memory_fraction(), perhaps in a library, or from per_process_memory_fraction "
    "in PYTORCH_CUDA_ALLOC_CONF.",
    "raise-fraction-too": "Raise the memory fraction too: it caps this process at {size}.",
    "look-for-fraction": "Search the program and its libraries for "
    "set_per_process_memory_fraction. Some versions of PyTorch do not show that cap.",
    "allow-retry": "Raise per_process_memory_fraction in PYTORCH_CUDA_ALLOC_CONF, or set "
    "throw_on_cudamalloc_oom:False there so that PyTorch frees its cache and retries. If the "
    "fraction is 1 already, the device is full.",
    "stopping-others-useless": "Stopping other jobs will not help: {size} is free already.",
    # Other users of the device
    "end-process": "Process {target} holds {size}. See whose it is with {other}, and end it if it "
    "is a stale job or notebook of yours.",
    "find-hidden-processes": "Processes that cannot be seen from here, as in another container, "
    "hold {size}. Look for them with nvidia-smi on the host.",
    "find-other-processes": "Run {other} while the job runs, on the host if in a container, to see "
    "who holds {size} or more: another job, a stale notebook, or a library in this process such as "
    "TensorFlow or JAX.",
    "release-other-pools": "This process holds {size} outside PyTorch's allocator. CUDA graphs and "
    "NCCL take some. TensorFlow and JAX take most of a GPU unless TF_FORCE_GPU_ALLOW_GROWTH=true "
    "or XLA_PYTHON_CLIENT_PREALLOCATE=false is set.",
    "eviction-too-little": "The {size} held outside PyTorch's allocator would not make room on its "
    "own.",
    "choose-idle-device": "Or choose an idle GPU with {target}. If you chose one already, or each "
    "rank should have its own, look for a bare .cuda() or a torch.load() without map_location.",
    "use-native-allocator": "If no one else is there, turn backend:cudaMallocAsync off (ComfyUI: "
    "--disable-cuda-malloc). Its own cache is not in the message, and counts as outside.",
    "use-roomier-device": "{target} has more room: {size} is free there.",
    "use-idle-device": "{target} is idle, and could take part of the batch or the model.",
    "check-device-size": "If the device has well over {size}, see what else is using it.",
    # The host and the driver
    "raise-address-limit": "Raise `ulimit -v`, which also counts libraries and memory that is "
    "unused.",
    "ask-for-host-memory": "Ask the scheduler for more memory, or use fewer workers.",
    "mend-driver": "{other}",
    "enlarge-page-file": "On Windows, GPU memory also counts against the host's commit limit. "
    "Compare Committed with its limit in Task Manager; enlarge the page file, or run fewer jobs "
    "and DataLoader workers.",
    "raise-wsl-limit": "Under WSL, the virtual machine's own memory limit can refuse GPU and "
    "pinned memory. Raise memory= in .wslconfig, and try pin_memory=False.",
    "check-host-memory": "The host had {size} available. Pinned memory, and under WSL all device "
    "memory, needs host memory too.",
    "check-host-limits": "Check the host's memory: the page file on Windows, memory= in .wslconfig "
    "under WSL, `ulimit -v` on Linux. The driver needs host memory and address space as well.",
    "split-for-arc": "Some Intel Arc cards refuse any one allocation of 4 GiB or more. Compute "
    "this tensor in smaller chunks.",
    # Finding out more
    "watch-for-sharing": "Watch {other} while the job runs. A job that shares the GPU may have let "
    "go just after the refusal, and MPS or a virtual GPU may set a quota.",
    "watch-device": "Watch {other} while the job runs, to see whether others share the GPU.",
    "run-doctor": "Run `tensorblame doctor` on that machine to check the driver and the limits. A "
    "smaller batch may only hide it.",
    "record-it": f"Run `tensorblame run SCRIPT` {_RECORD}",
    "record-on-linux": f"Run `tensorblame run SCRIPT` on Linux or WSL {_RECORD}",
    "explain-whole-message": "If the message was longer, explain all of it. Some versions of "
    "PyTorch cut it short themselves, at the number of device 0.",
    "explain-error": "Paste the error into `tensorblame explain -`.",
}
