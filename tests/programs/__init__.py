"""The programs that the tests record. A file that holds several ends by calling `main`:

PYTHONPATH=tests python tests/programs/AREA/FILE.py FUNCTION [ARGUMENT...]
"""

import ast
import sys


def _value_of(argument):
    try:
        return ast.literal_eval(argument)
    except (SyntaxError, ValueError):
        return argument


def main(functions):
    """Calls the function that the command line names. An argument that is no literal is text."""
    name, *arguments = sys.argv[1:]
    functions[name](*map(_value_of, arguments))
