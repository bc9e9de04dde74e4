"""A log says the same few things with other numbers. Searching each of them once is far quicker."""

_DIGITS = b"0123456789"
_TO_ZERO = bytes.maketrans(_DIGITS, b"0" * len(_DIGITS))
_VARYING = _DIGITS + bytes(range(27)) + b" " + bytes(range(128, 256))  # but not the escape byte
_SEPARATORS = b".:=,/|-"
_SAMPLE, _LONGEST_USUAL_PIECE = 2048, 200


def masked(text: bytes) -> bytes:
    return text.translate(_TO_ZERO)


def distinct_lines(text: bytes) -> bytes:
    """Masked, and in no order."""
    return b"\n".join(set(masked(text).split(b"\n")))


def without_variation(text: bytes) -> bytes:
    """Without numbers, spaces, line ends and what draws a progress bar."""
    return text.translate(None, _VARYING)


def separator_for(text: bytes) -> bytes:
    """One that cuts it into pieces of about a line. A line end will not do, as it can be a wrap."""
    counts = {byte: text.count(byte, 0, _SAMPLE) for byte in _SEPARATORS}
    enough = [byte for byte, count in counts.items() if count > _SAMPLE // _LONGEST_USUAL_PIECE]
    chosen = min(enough, key=counts.__getitem__) if enough else max(counts, key=counts.__getitem__)
    return bytes([chosen])


def distinct_pieces(text: bytes, separator: bytes) -> bytes:
    """Without their variation, and in no order."""
    return separator.join(set(without_variation(text).split(separator)))


def is_repetitive(text: bytes, separator: bytes) -> bool:
    """By a look at its start."""
    sample = text[: 2 * _SAMPLE]
    return len(distinct_pieces(sample, separator)) < len(sample) // 2
