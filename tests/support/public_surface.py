"""What users may rely on, one fact a line, so that an addition changes no other line.

Run it to print the lines.
"""

import argparse
import ast
import dataclasses
import inspect
import re
import types
import typing
from pathlib import Path

import tensorblame
from tensorblame import testing
from tensorblame.analysis import composition
from tensorblame.cli import doctor, gate, output
from tensorblame.cli.main import make_parser
from tensorblame.live.attach.outcome import AttachReport
from tensorblame.model.diff import Diff
from tensorblame.model.fit import Fit
from tensorblame.render.json_report import SCHEMA
from tensorblame.report import Holders

_PROTOCOLS = ("__enter__", "__exit__", "__str__", "_repr_html_")
_JSON_TYPES = {bool: "boolean", int: "integer", str: "string", types.NoneType: "null"}


def _function(name, function):
    yield f"function {name}"
    parameters = inspect.signature(function).parameters
    for place, parameter in enumerate((p for p in parameters.values() if p.name != "self"), 1):
        how = parameter.kind.description
        how += "" if parameter.kind is parameter.KEYWORD_ONLY else f" {place}"
        default = "required" if parameter.default is parameter.empty else repr(parameter.default)
        yield f"argument {name}({parameter.name}): {how}, {default}"


def _class(name, class_):
    is_error = issubclass(class_, Exception)
    yield f"class {name}" + (": an Exception" if is_error else "")
    for attribute, value in vars(class_).items():
        if attribute in _PROTOCOLS:
            yield f"method {name}.{attribute}"
        elif inspect.isfunction(value) and not attribute.startswith("_"):
            yield from _function(f"{name}.{attribute}", value)
        elif isinstance(value, property) and not attribute.startswith("_"):
            yield f"property {name}.{attribute}"


def _names(module):
    for name in module.__all__:
        value = getattr(module, name)
        describe = _class if inspect.isclass(value) else _function
        yield from describe(f"{module.__name__}.{name}", value)


def _callbacks():
    """Importing their frameworks would take long."""
    for file in sorted(Path(tensorblame.__file__).with_name("callbacks").glob("*.py")):
        for names in re.findall(r"^__all__ = (.*)", file.read_text(), re.MULTILINE):
            module = f"tensorblame.callbacks.{file.stem}"
            yield from (f"class {module}.{name}" for name in ast.literal_eval(names))


def _alternatives(path, hint):
    """For each type that a value may have, its name in JSON and the lines for what is inside it."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return [pair for part in parts for pair in _alternatives(path, part)]
    if origin is typing.Literal:
        return [("string", [f"value {path}: {value}" for value in parts])]
    if origin is tuple:
        return [("array", _field(f"{path}[]", parts[0]))]
    if origin is dict:
        return [("object", _field(f"{path}.*", parts[1]))]
    if hint is tensorblame.Finding and not path.startswith("report."):
        return [("finding", [])]
    if dataclasses.is_dataclass(hint):
        return [("object", _fields(path, hint))]
    return [(_JSON_TYPES[hint], [])]


def _field(path, hint):
    names, insides = zip(*_alternatives(path, hint), strict=True)
    yield f"field {path}: {' or '.join(names)}"
    for inside in insides:
        yield from inside


def _fields(path, class_):
    hints = typing.get_type_hints(class_)
    for field in dataclasses.fields(class_):
        yield from _field(f"{path}.{field.name}", hints[field.name])


def _results():
    yield f"value report.schema: {SCHEMA}"
    yield from _fields("report", tensorblame.Report)
    yield from _field("attach.holders", typing.get_type_hints(AttachReport)["holders"])
    yield from _fields("fit", Fit)
    yield from _fields("diff", Diff)
    for name, value in vars(composition).items():
        if name.isupper() and isinstance(value, str):
            yield f"key report.devices[].peak.categories: {value}"
    (base,) = Holders.__orig_bases__
    yield f"result holders(): a {typing.get_origin(base).__name__}"
    yield from _fields("holders()[]", *typing.get_args(base))


def verbs():
    """The parser of each. argparse has no public way to list them, or their options."""
    (action,) = (a for a in make_parser()._actions if isinstance(a, argparse._SubParsersAction))
    return action.choices


def _command_line():
    amounts = {0: "no value", None: "one value", "+": "one or more", "...": "all the rest"}
    flags = (flag for action in make_parser()._actions for flag in action.option_strings)
    yield from (f"option {flag}: no value" for flag in flags)
    for verb, parser in verbs().items():
        yield f"verb {verb}"
        for action in parser._actions:
            amount = amounts[action.nargs]
            required = ", required" if action.required else ""
            yield from (
                f"option {verb} {flag}: {amount}{required}" for flag in action.option_strings
            )
            if not action.option_strings:
                yield f"operands {verb}: {amount}"
    yield f"status {doctor.CHECK_FAILED}: a check of doctor failed"
    yield f"status {output.BAD_INPUT}: bad usage or input"
    yield f"status {gate.FAILED}: --fail-on-leak found a leak"
    yield f"status {gate.CANNOT_JUDGE}: --fail-on-leak could not judge"


def _magics():
    """It leaves a shell behind, so it needs a process of its own."""
    from IPython.core.interactiveshell import InteractiveShell

    shell = InteractiveShell.instance()
    before = {kind: set(magics) for kind, magics in shell.magics_manager.lsmagic().items()}
    shell.run_line_magic("load_ext", "tensorblame")
    yield "magic %load_ext tensorblame"
    for kind, prefix in (("line", "%"), ("cell", "%%")):
        added = set(shell.magics_manager.lsmagic()[kind]) - before[kind]
        yield from (f"magic {prefix}{name}" for name in sorted(added))
    if shell.extension_manager.unload_extension("tensorblame") is None:
        yield "magic %unload_ext tensorblame"


if __name__ == "__main__":
    parts = (
        _names(tensorblame),
        _names(testing),
        _callbacks(),
        _magics(),
        _command_line(),
        _results(),
    )
    print("\n\n".join(map("\n".join, parts)))
