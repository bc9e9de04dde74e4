"""The difference between two runs as one offline page, which has no script."""

from tensorblame.model.diff import Diff
from tensorblame.render import diff as text
from tensorblame.render.html.page import asset, templates

_MOST_ROWS = 40


def render_diff_page(diff: Diff) -> str:
    return (
        templates()
        .get_template("diff.html")
        .render(
            diff=diff,
            text=text,
            most_rows=_MOST_ROWS,
            quoted=(),
            styles=asset("findings.css") + asset("report.css") + asset("diff.css"),
        )
    )
