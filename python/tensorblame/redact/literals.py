"""Which literals of a program are plainly harmless, by their text and the code around them."""

import re

from tensorblame.redact.words import is_common, is_plain

CONTEXT = 80  # the characters on each side that a judgement needs

_LONGEST_KEY, _LONGEST_PUNCTUATION, _MOST_DIGITS = 40, 4, 5
_LARGEST_SIZE, _SIZE_UNIT = 10**7, 128  # as of a vocabulary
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
_PLAIN_VALUE = re.compile(r"""\s*:\s*(?:[bf]?["']|[1-9]|True|False)""")
_HOST_AND_PATH = re.compile(r"\..*/")


def string_value(literal: str) -> str:
    """The text between the quotes, with `0` for each plain field of an f-string."""
    found = _STRING.fullmatch(literal)
    if not found:  # several in a row
        return literal
    return _FIELD.sub("0", found[3]) if "f" in found[1].lower() else found[3]


def _stands_for_a_name(before: str, after: str) -> bool:
    if after.startswith("]"):
        return bool(_SUBSCRIPTED.search(before))
    if after.lstrip().startswith(":"):
        # A table of constants, such as of users or hosts, has data for keys.
        return before.rstrip().endswith(("{", ",")) and not _PLAIN_VALUE.match(after)
    return before.rstrip().endswith(("(", ",")) and bool(_TAKES_A_NAME.search(before))


def is_name(value: str, before: str, after: str) -> bool:
    """Whether the program uses this string as a name. `before` and `after` are the code there."""
    if len(value) > _LONGEST_KEY or " " in value:
        return False
    if is_common(value):
        return True
    # Tokens and passphrases are joined with hyphens, and names seldom are.
    is_shaped = "-" not in value and value.lstrip("0_/")[:1].isalpha()
    is_shaped = is_shaped and not _HOST_AND_PATH.search(value)
    return is_shaped and _stands_for_a_name(before, after) and is_plain(value)


def is_harmless_anywhere(value: str, before: str) -> bool:
    """Even in the value of a credential."""
    return not value or bool(_TAKES_A_VARIABLE.search(before) and _VARIABLE.fullmatch(value))


def is_harmless_string(value: str, before: str, after: str) -> bool:
    visible = re.sub(r"\\[nrt]", " ", value)
    is_punctuation = len(visible) <= _LONGEST_PUNCTUATION and sum(map(str.isalnum, visible)) <= 1
    return (
        is_punctuation
        or is_common(visible)
        or is_name(value, before, after)
        or bool("->" in value and _EQUATION.fullmatch(value))
    )


def is_harmless_number(literal: str, value: complex) -> bool:
    """Sizes and rates have few digits, or are round in binary. Ids, cards and keys have many."""
    if isinstance(value, int):
        is_round = value.bit_count() == 1 or (value < _LARGEST_SIZE and value % _SIZE_UNIT == 0)
        if value < 10**_MOST_DIGITS or is_round:
            return True
    digits = re.sub(r"[eE][-+]?\d+|[._jJ]", "", literal).strip("0")
    return not literal.lower().startswith("0x") and len(digits) <= _MOST_DIGITS
