"""The words in a log that tell of the job. PyTorch's own hints must not match."""

import re
from collections.abc import Set

from tensorblame.explain.repeats import distinct_lines
from tensorblame.explain.templates import templates
from tensorblame.model.log import Clue


def _words(pattern: str, keywords: str) -> tuple[re.Pattern[str], list[bytes]]:
    """For text that is not squeezed, where a space may be a line end or a dropped no-break one.
    Each match holds one of the keywords, in which each digit is 0."""
    pattern = pattern.replace(" ", r"\s*").replace("SLASH", r"[\\/]+")
    return re.compile(pattern), keywords.encode().split()


# Sought near errors, and at both ends of a log.
_NEAR_CLUES = {
    Clue.WINDOWS: _words(
        r'File \\?"[A-Za-z]:[\\/]|\\site-packages\\|WinError', r":\ :/ \site WinError"
    ),
    Clue.WSL: _words(r"/mnt/[c-e]/|WSL2|has 17179869184\.00 GiB", "/mnt/ WSL 00000000000.00"),
    Clue.DATA_PARALLEL: _words(
        r"Error in replica \d|parallelSLASHdata_parallel\.py", "replica data_parallel"
    ),
    Clue.PINNING: _words(r"pin(?: memory thread|_memory(?:\.py|\())", "thread pin_memory"),
    Clue.FORK: _words(r"fork(?:\(\)|_exec\(|: Cannot allocate)", "fork"),
    Clue.EXPANDABLE_SEGMENTS: _words(r"expandable_segments: memory mapping failed", "mapping"),
    Clue.VLLM: _words(
        r"vllmSLASH(?:v1|worker|engine|model_executor)|\(EngineCore", "vllm EngineCore"
    ),
    Clue.SGLANG: _words(r"sglangSLASHsrt", "sglang"),
    Clue.TRAINER: _words(r"transformersSLASHtrainer\.py", "trainer.py"),
    Clue.LIGHTNING: _words(r"lightning(?:SLASHpytorch)?SLASH(?:loops|trainer)", "lightning"),
    Clue.ACCELERATE: _words(
        r"accelerateSLASH(?:accelerator|utilsSLASHoperations)\.py", "accelerate"
    ),
    Clue.NOTEBOOK: _words(r"Cell In \[\d+\]|<ipython-input-|ipykernel_\d", "Cell ipy"),
    Clue.EVALUATION: _words(
        r"in (?:evaluation_loop|(?:prediction|validation|test|predict)_step)\b", "_loop _step"
    ),
    Clue.JOINING_OUTPUTS: _words(r"in (?:nested_concat|torch_pad_and_concatenate)\b", "_concat"),
    Clue.OPTIMIZER_STEP: _words(
        r'torchSLASHoptimSLASH\w+\.py", line \d+, in _(?:init_group|(?:multi|single)_tensor_)',
        "_init_group _tensor_",
    ),
    Clue.LOADING_MODEL: _words(
        r", in (?:_apply|from_pretrained|load_state_dict|reset_parameters)\b",
        "_apply _pretrained _state_dict _parameters",
    ),
    Clue.UNFINISHED_LOAD: _words(
        r"Loading (checkpoint shards|weights): \d\d?%(?![\s\S]{0,4000}?Loading \1)", "Loading"
    ),
}


def near_clues(text: str, known: Set[Clue]) -> list[Clue]:
    lines = distinct_lines(text.encode())
    return [
        clue
        for clue, (pattern, keywords) in _NEAR_CLUES.items()
        if clue not in known and any(word in lines for word in keywords) and pattern.search(text)
    ]


_FAR_CLUES = {
    Clue.DEVICE_ASSERT: ("device-side assert triggered", "] Assertion {text}failed"),
    Clue.EARLIER_MODEL: (
        "Trial {n} finished with value",  # Optuna
        "train_runtime",
        "Trainer.fit stopped",
        "Training {complete|finished}",
        "{Training|Starting|Running} {F|f}old{|:} {2|3|4|5}",
    ),
}
# Sought in the whole log, as squeezed text.
FAR_CLUES = tuple(
    (clue, template)
    for clue, rows in _FAR_CLUES.items()
    for row in rows
    for template in templates(row)
)
