"""Amounts as people read them."""

KIB = 1 << 10
MIB = 1 << 20


def size(count: float) -> str:
    if abs(count) < KIB:
        return f"{count:.0f} B"
    for unit in ("KiB", "MiB", "GiB"):
        count /= KIB
        if abs(round(count, 1)) < KIB:
            return f"{count:.1f} {unit}"
    return f"{count / KIB:.1f} TiB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
