"""The size of the HTML report, and the time it takes to open, for a trace at the cap.

The findings show before any script has run, and the page counts as open once its first chart is
painted. Each round uses a fresh browser context. On a busy machine, go by the main thread's time.
The timeline's figures are all of that thread's CPU time, until the next frame has been drawn.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from harness import row

from tensorblame.report import report_on
from tensorblame.units import counted

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support.browser import blank_page, chart, chromium
from support.large_trace import large_trace, with_peak_step

TARGET_SECONDS, TARGET_BYTES = 2, 10_000_000
BLOCKS, TARGET_REDRAW_MS = 100_000, 50
NEXT_FRAME = "() => new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
# A chart is drawn only once it is in view, and many findings push the first one down.
TIMES_OF_PAINTS = """
addEventListener("DOMContentLoaded", () =>
    document.querySelector("figure[data-chart]").scrollIntoView({ block: "nearest" }));
new MutationObserver(() => setTimeout(() =>
    window.paints ??= [performance.getEntriesByType("paint").at(-1).startTime, performance.now()],
)).observe(document, { subtree: true, attributeFilter: ["data-drawn"] })"""


def main_thread_clock(page) -> Callable[[], float]:
    devtools = page.context.new_cdp_session(page)
    devtools.send("Performance.enable", {"timeDomain": "threadTicks"})

    def seconds() -> float:
        metrics = devtools.send("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

    return seconds


def seconds_to_open(browser, path: Path) -> tuple[float, float, float]:
    """Until the findings show, until the first chart does, and of work on the main thread."""
    with blank_page(browser) as page:
        clock = main_thread_clock(page)
        page.add_init_script(TIMES_OF_PAINTS)
        page.goto(path.as_uri())
        findings_ms, chart_ms = page.wait_for_function("() => window.paints").json_value()
        return findings_ms / 1000, chart_ms / 1000, clock()


def measure_timeline(browser, folder: Path) -> None:
    report = report_on(with_peak_step(large_trace(folder, block_count=0), BLOCKS))
    path, start = folder / "timeline.html", time.process_time()
    path.write_text(report.to_html(), encoding="utf-8")
    making, size = time.process_time() - start, path.stat().st_size
    with blank_page(browser) as page:
        clock = main_thread_clock(page)
        page.goto(path.as_uri())
        figure = chart(page, "timeline")
        page.wait_for_timeout(3000)  # for the charts beside it

        def milliseconds(selector: str, keys: list[str]) -> float:
            figure.locator(selector).focus()
            times = []
            for key in keys:
                before = clock()
                page.keyboard.press(key)
                page.evaluate(NEXT_FRAME)
                times.append((clock() - before) * 1000)
            return statistics.median(times)

        zoom = milliseconds("canvas", ["+", "ArrowRight", "-"] * 5)
        search = milliseconds("input", [*"part_17", *["Backspace"] * 7])
    row(
        f"HTML page with a timeline of {BLOCKS:,} blocks",
        f"{size / 1e6:.1f} MB, made in {making:.1f} s; {zoom:.0f} ms to zoom or pan, "
        f"{search:.0f} ms for each letter of a search",
        "",
        f"{TARGET_BYTES / 1e6:.0f} MB, {TARGET_REDRAW_MS} ms",
        size <= TARGET_BYTES and max(zoom, search) <= TARGET_REDRAW_MS,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        measure_timeline(browser, Path(folder))
        for devices in (1, 8):
            report = report_on(large_trace(Path(folder), devices=devices))
            path, start = Path(folder, "report.html"), time.perf_counter()
            path.write_text(report.to_html(), encoding="utf-8")
            making, size = time.perf_counter() - start, path.stat().st_size
            times = [seconds_to_open(browser, path) for _ in range(rounds)]
            findings, first, work = map(statistics.median, zip(*times, strict=True))
            row(
                f"HTML page for a trace at the cap, {counted(devices, 'GPU')}",
                f"{size / 1e6:.1f} MB, made in {making:.1f} s; findings after {findings:.1f} s, "
                f"first chart after {first:.1f} s (main thread {work:.1f} s)",
                "",
                f"{TARGET_BYTES / 1e6:.0f} MB, {TARGET_SECONDS} s",
                size <= TARGET_BYTES and first <= TARGET_SECONDS,
            )


if __name__ == "__main__":
    main()
