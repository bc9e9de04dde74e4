"""What a text is by its shape alone: common words, a plain name, or anything else."""

import functools
import re

# Words that are no secret wherever they stand: the options of PyTorch and Python, and the usual
# names of splits, metrics and the parts of a batch.
_COMMON = """
    cpu cuda gpu meta mps xpu nccl gloo auto default none true false main inf nan utf rb wb ab
    float int uint bfloat bool half double long fp bf tf mixed high highest medium pt pth np
    sum mean avg average max min std var norm median total count batchmean macro micro weighted
    same zeros ones constant reflect replicate circular nearest linear bilinear bicubic trilinear
    relu gelu silu tanh sigmoid softmax leaky fan in out left right first last all longest
    adam adamw sgd cosine inductor eager reduce overhead autotune sdpa flash spawn fork ddp fsdp
    train training val valid validation dev test eval fit predict best final running ema
    loss losses acc accuracy error score scores metric metrics precision recall auc iou dice top
    mse mae rmse psnr ssim bleu rouge perplexity ppl entropy kl ce nll recon aux reg confidence
    step steps epoch epochs iter iteration lr rate time batch size length shape index idx id ids
    input inputs output outputs label labels target targets pred preds prediction predictions
    logit logits prob probs log logs feature features embedding embeddings hidden state states
    attention attn mask masks position token tokens tokenizer type special past key keys value
    values query image images img pixel text audio video data sample samples item items boxes
    model module layer layers block blocks head encoder decoder backbone conv fc weight weights
    bias grad grads param params optimizer scheduler dict config name cache history result
    results activation activations teacher student generator discriminator actor critic policy
    obs observation action actions reward rewards return returns advantage done next real fake
    rgb per num of
"""
_COMMON_WORDS = frozenset(_COMMON.split())

_LONGEST_NAME, _LONGEST_WORD, _LONGEST_ACRONYM, _LONGEST_NUMBER = 120, 15, 6, 3
_LONGEST_NOT_ASCII = 6  # of a script that has no spaces, more may be a sentence
_RUN = re.compile(r"[^\W_]+")
_PIECE = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")
_COMMON_SHAPE = re.compile(r"(?:[A-Za-z_ ,./:=-]|(?<![0-9])[0-9]{1,2}(?![0-9])){1,48}")
_NAME_SHAPE = re.compile(r"[\w./-]+")
_HEXADECIMAL = re.compile(r"[0-9a-fA-F]{8,}")
_SIZE = re.compile(r"[0-9]x[0-9]|[0-9]{1,3}(?:[dD][0-9]?)?$")  # as in branch3x3 and Conv2d
_WORD = re.compile(r"(?=.*[aeiouyAEIOU])[A-Za-z][a-z]{2,}")
_UNPRONOUNCEABLE = re.compile(r"[^aeiouy]{6}")
_TOKEN_PREFIX = re.compile(r"(?:[sprw]k|hf|gh[opsur]|gsk|glpat|github_pat|xox.|pypi|npm)[_-]", re.I)
_TELLING = re.compile(r"secret|passw|token|apikey|bearer")


def is_common(text: str) -> bool:
    """Whether it has only common words and small numbers, as `cuda:0` and `train/loss` do."""
    words = re.findall(r"[a-z]+", text.lower()) if _COMMON_SHAPE.fullmatch(text) else []
    letters = [word for word in words if word not in _COMMON_WORDS]
    return bool(words) and len("".join(letters)) <= 1


def _is_plain_piece(piece: str) -> bool:
    if piece.isdigit():
        return len(piece) <= _LONGEST_NUMBER
    word = piece.lower()
    if word in _COMMON_WORDS:
        return True
    longest = _LONGEST_ACRONYM if piece.isupper() else _LONGEST_WORD
    return len(word) <= longest and not (_UNPRONOUNCEABLE.search(word) or _TELLING.search(word))


def _is_plain_run(run: str) -> bool:
    if not run.isascii():
        return len(run) <= _LONGEST_NOT_ASCII
    # Random letters and digits fall into many pieces that are not words.
    stem = _SIZE.sub("_", run, count=1)
    odd_pieces = sum(not _WORD.fullmatch(piece) for piece in _PIECE.findall(stem))
    if _HEXADECIMAL.fullmatch(run) or (odd_pieces > 1 and len(stem) > _LONGEST_ACRONYM):
        return False
    return all(map(_is_plain_piece, _PIECE.findall(run)))


def is_plain(text: str) -> bool:
    """Whether it is shaped like a name that a person chose, and not like a token or a prompt."""
    if len(text) > _LONGEST_NAME or not _NAME_SHAPE.fullmatch(text) or _TOKEN_PREFIX.match(text):
        return False
    return all(map(_is_plain_run, _RUN.findall(text)))


@functools.lru_cache(maxsize=4096)
def _plain_part(part: str) -> str:
    return part if is_plain(part) else "*"


def plain_path(path: str) -> str:
    """A dotted name, such as a module's, with `*` for each part that is not plain."""
    return ".".join(map(_plain_part, path.split(".")))
