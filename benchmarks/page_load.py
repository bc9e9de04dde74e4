"""The size of the HTML report, and the time it takes to open, for a trace at the cap.

A page counts as open once its first chart is painted. Each round uses a fresh browser context.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tensorblame.report import report_on

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from browser import blank_page, chromium
from large_trace import large_trace

TARGET_SECONDS, TARGET_BYTES = 2, 10_000_000
AFTER_NEXT_PAINT = """() => new Promise(resolve =>
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now() / 1000))))"""


def seconds_to_open(browser, path: Path) -> float:
    with blank_page(browser) as page:
        page.goto(path.as_uri(), wait_until="commit")
        page.wait_for_selector("figure[data-drawn]", state="attached")
        return page.evaluate(AFTER_NEXT_PAINT)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds, missed = parser.parse_args().rounds, False
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        for devices in (1, 8):
            report = report_on(large_trace(Path(folder), devices=devices))
            path, start = Path(folder, "report.html"), time.perf_counter()
            path.write_text(report.to_html(), encoding="utf-8")
            making, size = time.perf_counter() - start, path.stat().st_size
            times = [seconds_to_open(browser, path) for _ in range(rounds)]
            print(
                f"{devices} GPU: {size / 1e6:.1f} MB, made in {making:.1f} s, opens in "
                f"{statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})"
            )
            missed |= size > TARGET_BYTES or statistics.median(times) > TARGET_SECONDS
    print(
        f"target: {TARGET_BYTES / 1e6:.0f} MB and {TARGET_SECONDS} s,",
        "missed" if missed else "met",
    )
    return missed


if __name__ == "__main__":
    sys.exit(main())
