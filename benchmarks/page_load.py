"""The size of the HTML report, and the time it takes to open, for a trace at the cap.

The findings show before any script has run, and the page counts as open once its first chart is
painted. Each round uses a fresh browser context. On a busy machine, go by the main thread's time.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

from harness import row

from tensorblame.report import report_on
from tensorblame.units import counted

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support.browser import blank_page, chromium
from support.large_trace import large_trace

TARGET_SECONDS, TARGET_BYTES = 2, 10_000_000
TIMES_OF_PAINTS = """
window.paints = new Promise(resolve => new MutationObserver(() => setTimeout(() =>
    resolve([performance.getEntriesByType("paint").at(-1).startTime, performance.now()]),
)).observe(document, { subtree: true, attributeFilter: ["data-drawn"] }))"""


def seconds_to_open(browser, path: Path) -> tuple[float, float, float]:
    """Until the findings show, until the first chart does, and of work on the main thread."""
    with blank_page(browser) as page:
        devtools = page.context.new_cdp_session(page)
        devtools.send("Performance.enable", {"timeDomain": "threadTicks"})
        page.add_init_script(TIMES_OF_PAINTS)
        page.goto(path.as_uri())
        findings_ms, chart_ms = page.evaluate("paints")
        metrics = {
            m["name"]: m["value"] for m in devtools.send("Performance.getMetrics")["metrics"]
        }
        return findings_ms / 1000, chart_ms / 1000, metrics["TaskDuration"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        for devices in (1, 8):
            report = report_on(large_trace(Path(folder), devices=devices))
            path, start = Path(folder, "report.html"), time.perf_counter()
            path.write_text(report.to_html(), encoding="utf-8")
            making, size = time.perf_counter() - start, path.stat().st_size
            times = [seconds_to_open(browser, path) for _ in range(rounds)]
            findings, chart, work = map(statistics.median, zip(*times, strict=True))
            row(
                f"HTML page for a trace at the cap, {counted(devices, 'GPU')}",
                f"{size / 1e6:.1f} MB, made in {making:.1f} s; findings after {findings:.1f} s, "
                f"first chart after {chart:.1f} s (main thread {work:.1f} s)",
                "",
                f"{TARGET_BYTES / 1e6:.0f} MB, {TARGET_SECONDS} s",
                size <= TARGET_BYTES and chart <= TARGET_SECONDS,
            )


if __name__ == "__main__":
    main()
