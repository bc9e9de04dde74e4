"""The code blocks of the manual's pages, and the output that they quote."""

import re

BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)


def blocks(page, *languages):
    return [code for language, code in BLOCK.findall(page.read_text()) if language in languages]


def is_excerpt(shown, output):
    """Whether the output has these lines, in this order. A line may be cut short with `...`."""
    remaining = iter(output.splitlines())

    def is_next(line):
        if line.endswith(" ..."):
            return any(other.startswith(line[:-4]) for other in remaining)
        return line in remaining

    return all(is_next(line) for line in shown.splitlines() if line.strip() != "...")
