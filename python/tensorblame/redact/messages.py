"""An error's message with only its figures and the stock words of such messages."""

import os
import re
import traceback

from tensorblame.errors import TensorblameError

# From the out-of-memory errors of PyTorch, CUDA's libraries, NumPy and CuPy, and Python's own.
_STOCK = """
    a able algorithm alloc allocate allocated allocating allocation allocator allowed already an
    and any argument array assert async at attribute available avoid backend bad be before bfloat
    bool bound buffer but by byte bytes cached call callable calling calloc can cannot capacity
    capacty caught changed closed code complex computation convolution copy could cpp cpu cublas
    cuda cudamallocasync cudnn cufft cupy curand currently cusolver cusparse data
    defaultcpuallocator depth descriptor device devices dictionary directory disk division
    documentation driver dtype during empty enforce engine enough err errno error exceed exceeded
    execute expected fail failed failure far file find float for found fraction fragmentation free
    from get gpu graphs handle has have hip host if illegal in including index int integer internal
    invalid is it iteration its key large last launch left limit list literal malloc mapping max
    maximum memory memoryerror missing more mps must name nccl no non none nonetype not numpy
    object of on oom operation or other out outofmemoryerror pinned pools preemptively private
    process pytorch range recursion rejected replica requested reserved resources run runtime
    runtimeerror s see set setting shape size so space str such support supported system t than
    that the this to too torch total tried try trying tuple type uint unable unallocated
    unexpected unhandled unknown unpack unsupported use used valid value values was when which
    while with worker workspace would xpu you zero
"""
_STOCK_WORDS = frozenset(_STOCK.split())
_LEFT_OUT = "..."
_LONGEST_MESSAGE = 4000
_UNIT = re.compile(r"(?:bytes|[kKMGTPE]i?B)\b")
_NUMBER = re.compile(r"\(?(\d{1,3}(?:,\d{3})+|\d+)(?:\.\d{0,3})?[),.;:\]]{0,3}")
_LONGEST_BARE_NUMBER = 10  # with its punctuation
_BEFORE_NUMBER = re.compile(
    r"\(?(?:GPU|[Dd]evice|Process|replica|[Ee]rror|Errno|code|failure|shape|==|\d+,)"
)
_WORD = re.compile(r"([A-Za-z]+?)(?:8|16|32|64|128|:\d{1,3})?")
_SEPARATORS = re.compile(r"[-'\"`()\[\],.;!]|:$")
_SYMBOL = re.compile(
    r"""[`(]? (?: (?:CU[A-Z]{2,6}|NVML|HIP)_(?:[A-Z]{2,12}_){0,5}[A-Z]{2,12}
                | (?:cu(?:da|blas|dnn|fft|solver|sparse)?|nccl)(?:[A-Z][a-z]{1,12}){1,5}
                  (?:\(handle\))?
                | PYTORCH_(?:CUDA_|HIP_)?ALLOC_CONF(?:=expandable_segments:True)?
                | alloc_cpu\.cpp:\d{1,4}\] | == | 1EB | : ) [`),.:;]{0,3}""",
    re.VERBOSE,
)


def _is_stock(part: str) -> bool:
    words = [_WORD.fullmatch(word) for word in _SEPARATORS.split(part) if word]
    return bool(words) and all(
        word and (word[1].lower() in _STOCK_WORDS or _UNIT.fullmatch(word[1])) for word in words
    )


def _is_figure(last: str, part: str, following: str) -> bool:
    """An amount, or the number of a device, a process, an error or a dimension."""
    if not _NUMBER.fullmatch(part):
        return False
    is_amount = bool(_UNIT.match(following))
    return is_amount or (len(part) <= _LONGEST_BARE_NUMBER and bool(_BEFORE_NUMBER.fullmatch(last)))


def redact_message(message: str) -> str:
    """Each stretch of other words becomes `...`. A second pass changes nothing."""
    parts = message[:_LONGEST_MESSAGE].split()
    kept: list[str] = []
    for part, following in zip(parts, [*parts[1:], ""], strict=False):
        last = kept[-1] if kept else ""
        if _is_figure(last, part, following) or _is_stock(part) or _SYMBOL.fullmatch(part):
            kept.append(part)
        elif last != _LEFT_OUT:
            kept.append(_LEFT_OUT)
    return " ".join(kept)


def describe_fault(error: BaseException) -> str:
    """For a warning or a limit. The error may be the program's own, as from a signal handler."""
    if isinstance(error, TensorblameError):
        return str(error)
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        place = f" at {os.path.basename(frame.f_code.co_filename)}:{line}"
    texts = " ".join(argument for argument in error.args if type(argument) is str)
    if isinstance(error, OSError) and type(error.errno) is int:
        return f"{type(error).__name__}({os.strerror(error.errno)}){place}"
    return f"{type(error).__name__}({redact_message(texts)}){place}"
