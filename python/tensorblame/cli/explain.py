"""`tensorblame explain`: diagnose an out-of-memory error from its text."""

import argparse
import sys

from tensorblame.cli import output

SUMMARY = "name the cause of an out-of-memory error, from the pasted message or a job's log"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", metavar="FILE", help="also write the report as JSON; - is stdout")
    parser.add_argument("log", metavar="LOG", help="a log or a saved notebook; - is stdin")


def execute(options: argparse.Namespace) -> int:
    import textwrap

    from tensorblame.diagnose.log_verdict import diagnose_log
    from tensorblame.errors import encodable, say
    from tensorblame.render.json_report import render_json
    from tensorblame.render.text import render_oom
    from tensorblame.trace.log_input import chunks_of
    from tensorblame.trace.log_reader import read_log

    json_output = output.JsonOutput(options.json) if options.json else None
    if options.log == "-" and sys.stdin and sys.stdin.isatty():
        end = "Ctrl-Z and Enter" if sys.platform == "win32" else "Ctrl-D"
        say(f"Paste the error, then press {end} on a line of its own.")
    diagnosis = diagnose_log(read_log(chunks_of(options.log)))
    if json_output:
        json_output.write(render_json(diagnosis))
    if options.json != "-":
        sections = [render_oom(diagnosis.oom)] if diagnosis.oom else []
        sections += [textwrap.fill(limit, 80, break_on_hyphens=False) for limit in diagnosis.limits]
        print(encodable("\n\n".join(sections), sys.stdout.encoding), flush=True)
    return 0
