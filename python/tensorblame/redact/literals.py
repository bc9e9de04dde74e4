"""Which literals of a program are plainly harmless, by their text and the code around them."""

import re

from tensorblame.redact.words import is_common, is_plain

CONTEXT = 80  # the characters on each side that a judgement needs

_LONGEST_KEY, _LONGEST_PUNCTUATION, _MOST_DIGITS = 40, 4, 5
_STRING = re.compile(r"""(\w*)("{3}|'{3}|"|')(.*)\2""", re.DOTALL)
_FIELD = re.compile(r"\{[^\W\d][\w.]*(?:![rsa])?(?::[\w.,<>%]{0,5})?\}")
_SUBSCRIPTED = re.compile(r"[\w)\]]\[\Z")
_TAKES_A_NAME = re.compile(
    r"""(?: \. (?: get | setdefault | pop | log | log_metric | add_scalars? | add_module
                 | get_submodule | register_buffer | register_parameter ) \(
          | \b (?:get|set|has|del)attr \( [\w.]+ , ) \s* \Z""",
    re.VERBOSE,
)
_TAKES_A_VARIABLE = re.compile(r"(?:environ\[|environ\.(?:get|setdefault|pop)\(|getenv\()\s*\Z")
_VARIABLE = re.compile(r"[A-Z]{1,12}(?:_[A-Z]{1,12}){0,5}")
_EQUATION = re.compile(r"(?:[a-z]{1,5}(?![a-z])|[ ,().1]|->){1,60}")  # of einsum or einops
_CREDENTIAL = re.compile(
    r"""(?<![a-z]) (?: pin | pass(?:wd|word|code|phrase)? | pwd? | secret | otp | cvv | api_?key )
        ["'\]]* \s* (?: :\s*\w+\s* )? (?: [=!]?= | : ) \Z""",
    re.VERBOSE | re.IGNORECASE,
)


def string_value(literal: str) -> str:
    """The text between the quotes, with `0` for each plain field of an f-string."""
    found = _STRING.fullmatch(literal)
    if not found:  # several in a row
        return literal
    return _FIELD.sub("0", found[3]) if "f" in found[1].lower() else found[3]


def _is_given_to_a_credential(before: str) -> bool:
    before = before.rstrip("( \t\n")
    return before.endswith(("=", ":")) and bool(_CREDENTIAL.search(before))


def _stands_for_a_name(before: str, after: str) -> bool:
    if after.startswith("]"):
        return bool(_SUBSCRIPTED.search(before))
    if after.lstrip().startswith(":"):
        return before.rstrip().endswith(("{", ","))
    return before.rstrip().endswith(("(", ",")) and bool(_TAKES_A_NAME.search(before))


def is_name(value: str, before: str, after: str) -> bool:
    """Whether the program uses this string as a name. `before` and `after` are the code there."""
    if len(value) > _LONGEST_KEY or " " in value:
        return False
    if is_common(value):
        return not _is_given_to_a_credential(before)
    # Tokens and passphrases are joined with hyphens, and names seldom are.
    is_shaped = "-" not in value and value.lstrip("_")[:1].isalpha()
    return is_shaped and _stands_for_a_name(before, after) and is_plain(value)


def is_harmless_string(value: str, before: str, after: str) -> bool:
    if not value:
        return True
    if _is_given_to_a_credential(before):
        return False
    visible = re.sub(r"\\[nrt]", " ", value)
    is_punctuation = len(visible) <= _LONGEST_PUNCTUATION and sum(map(str.isalnum, visible)) <= 1
    return (
        is_punctuation
        or is_common(visible)
        or is_name(value, before, after)
        or bool(_TAKES_A_VARIABLE.search(before) and _VARIABLE.fullmatch(value))
        or bool("->" in value and _EQUATION.fullmatch(value))
    )


def is_harmless_number(literal: str, value: complex, before: str) -> bool:
    """Sizes and rates have few digits, or are powers of two. Ids, cards and keys have many."""
    if _is_given_to_a_credential(before):
        return False
    if isinstance(value, int) and (value < 10**_MOST_DIGITS or value.bit_count() == 1):
        return True
    digits = re.sub(r"[eE][-+]?\d+|[._jJ]", "", literal).strip("0")
    return not literal.lower().startswith("0x") and len(digits) <= _MOST_DIGITS
