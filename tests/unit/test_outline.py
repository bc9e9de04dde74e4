"""The outline of a source file."""

import ast
import inspect

import pytest

from tensorblame.model.outline import outline_of, packed, unpacked


def outline(source):
    return list(outline_of(source.encode()))


def digests(source):
    return [statement[2:] for statement in outline(source)]


@pytest.mark.parametrize(
    "template",
    [
        'key = "{}"',
        "login(b'{}', pin={})",
        "x = 1  # {}",
        'url = f"https://{}@{{host}}"',
        'text = """\n{}\n"""',
        "x = [0x{}, 1.{}e-3, .{}]",
        """x = f"{{table["k{}"]}}" """,
        """x = fr"{{table["k{}"]}}" """,
        'unclosed = "{}',
    ],
)
def test_no_literal_or_comment_goes_into_it(template):
    first, second = (outline(template.format(*[secret] * 3)) for secret in ("1234", "987654"))
    assert first == second != []


def test_layout_changes_no_digest():
    spread = "if a:\r\n\ty = (\r\n  f(x,  # why\r\n    'a'\r\n 'b',)\r\n  + \\\r\n  z)\r\n"
    assert digests(spread) == digests('if a :\n  y=f(x, "ab")+z')
    assert [statement[:2] for statement in outline(spread)] == [(1, 1), (2, 6)]


def test_each_digest_outlasts_its_kind_of_edit():
    def same(edited):
        (before,), (after,) = digests("y = x.exp() + b"), digests(edited)
        return [first == second for first, second in zip(before, after, strict=True)]

    assert same("out = h.exp() + bias") == [False, True, False]
    assert same("y = x.sin()") == [False, False, True]


def test_statements_are_where_python_has_them():
    source = inspect.getsource(inspect)
    simple = (ast.Assign, ast.Return, ast.Expr, ast.Raise)
    nodes = (node for node in ast.walk(ast.parse(source)) if isinstance(node, simple))
    spans = {(node.lineno, node.end_lineno - node.lineno + 1) for node in nodes}
    assert len(spans) > 500
    assert spans <= {statement[:2] for statement in outline(source)}


def test_a_packed_outline_may_be_cut_anywhere():
    statements = outline("a = 1\nb = 2\n")
    assert unpacked(packed(statements)) == statements
    assert unpacked(packed(statements)[:-1]) == statements[:1]
