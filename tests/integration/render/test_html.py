"""The HTML report, in the system's Chromium with the network off."""

import dataclasses
import re
from itertools import accumulate

import pytest
import torch

from support import MIB, python, script, traced
from support.browser import blank_page, chart, point_at, prose, words
from support.large_trace import large_trace
from tensorblame.diagnose.rules import diagnose
from tensorblame.extension import core
from tensorblame.formats.tbt.reader import read_trace
from tensorblame.job.members import member_of
from tensorblame.job.merge import merge_trees
from tensorblame.job.tree import Tree
from tensorblame.model.block_map import Block, Segment
from tensorblame.model.diagnosis import Part
from tensorblame.model.limits import Limit
from tensorblame.model.run_info import DeviceUsage, Failure
from tensorblame.model.trace import Refusal, Sample, StepKind
from tensorblame.render.charts.panels import panels
from tensorblame.render.html import page as html_report
from tensorblame.report import MOST_CHARTED, report_of, report_on

STEPS = 40
HOSTILE = '</script><img src=x onerror=alert(1)><a href="x">%{y}$$</a>&lt;{{7}}<!--'
MARKUP = "a <img> b &lt"  # which is also Python


def leak():
    weights = torch.ones(8 * MIB, dtype=torch.uint8)
    kept = []
    for _ in range(STEPS):
        scratch = torch.ones(4 * MIB, dtype=torch.uint8)
        kept.append(scratch[:MIB].clone())
        del scratch
        core.mark_step()
    return weights


@pytest.fixture(scope="module")
def leaky():
    return traced(leak)


def drag(page, figure, start, end):
    area = figure.locator(".nsewdrag")
    point_at(page, area, start)
    page.mouse.down()
    point_at(page, area, end)
    page.mouse.up()
    figure.get_by_text("Reset zoom").wait_for()


def x_range(figure):
    return figure.locator(".drawing").evaluate("plot => plot.layout.xaxis.range")


def test_a_leak_is_told_first_then_charted_and_the_charts_zoom(leaky, page, show):
    report = report_on(leaky)
    show(report.to_html())
    card, finding = words(page.locator("main article").first), report.findings[0]
    assert all(part in card for part in (finding.summary, "kept[*]", finding.fix, "kept.append("))
    assert f"Evidence {finding.reasons[0].text}" in card

    steps = chart(page, "steps")
    assert re.search(r"step 40: 48.0 MiB kept\[\*\] .* 40.0 MiB weights .* 8.0 MiB", words(steps))
    assert "peak of the run: 52.0 MiB" in steps.locator(".annotation").text_content()
    point_at(page, steps.locator(".nsewdrag"), 9 / 39)
    steps.get_by_text("At the end of step 10: 18.0 MiB").wait_for()
    assert "peak of this step 22.0 MiB" in words(steps)
    drag(page, steps, 9 / 39, 19 / 39)
    assert x_range(steps) == pytest.approx([10, 20], abs=0.2)
    steps.get_by_text("Reset zoom").click()
    assert x_range(steps) == [1, STEPS]

    assert "inferred" in words(steps.locator("figcaption"))
    steps.get_by_text("by line").click()
    assert "inferred" not in words(steps.locator("figcaption"))
    steps.locator(".legend a").first.click()
    assert "kept.append(scratch[:MIB].clone())" in words(page.locator(":target"))

    icicle = chart(page, "icicle")
    point_at(page, icicle.locator(".slice", has_text="weights").first)
    page.locator("#tooltip", has_text="8.0 MiB, 15.4% of the whole").wait_for()
    page.mouse.down()
    page.mouse.up()
    icicle.locator(".slice", has_text="kept").first.wait_for(state="detached")
    icicle.get_by_text("Reset zoom").click()
    assert "kept[*]" in icicle.locator(".drawing").text_content()


def test_a_holder_is_one_band_though_its_owner_gets_a_dict_between_scans():
    class Owner:
        def __init__(self):
            self.kept = []

    def program():
        owner = Owner()
        for step in range(20):
            core.mark_step()
            owner.kept.append(torch.ones(MIB // 4))
            if step == 3:
                vars(owner)

    trace = traced(program)
    cpu, _ = panels(report_on(trace), trace)
    names = [band.label.text for band in cpu.over_steps.bands["holder"]]
    assert [name for name in names if "kept" in name] == ["owner.kept[*]"]


def test_every_grouping_adds_up_and_what_no_scan_saw_gets_no_holder(leaky):
    cpu, host = panels(report_on(leaky), leaky)
    for bands in cpu.over_steps.bands.values():
        totals = [sum(values) for values in zip(*(band.values for band in bands), strict=True)]
        assert totals == [(8 + step) * MIB for step in range(1, STEPS + 1)]
    tops = {
        name: {node.label: node.bytes for node in nodes if node.parent < 0}
        for name, nodes in cpu.at_peak.icicle.trees.items()
    }
    assert {name: sum(top.values()) for name, top in tops.items()} == dict.fromkeys(
        ("holder", "stack", "category"), 52 * MIB
    )
    assert [
        (label.tone, label.detail, count // MIB) for label, count in tops["holder"].items()
    ] == [
        ("blamed", "a local of leak() in test_html.py", 40),
        ("plain", "a local of leak() in test_html.py", 8),
        ("plain", "no holder seen", 4),
    ]
    assert host.over_steps.lines[0].values == [sample.host_bytes for sample in leaky.samples]


def test_names_and_source_stay_text(page, show, tmp_path):
    file = script(
        tmp_path,
        f"""
        def program(torch, step):
            kept = dict(key=[])
            for _ in range(20):
                kept[min(kept)].append(torch.ones(1 << 18)) and {MARKUP}
                step()
        """,
        name="<i>&lt;.py",
    )
    namespace = {}
    exec(compile(file.read_text(), str(file), "exec"), namespace)
    trace = traced(namespace["program"], torch, core.mark_step)
    trace.info.program = trace.info.error = f"\udc80\u202e{HOSTILE}".replace("/", "")
    trace.info.limits.append(Limit("worded", detail=HOSTILE))
    for group in (group for scan in trace.scans for group in scan.groups):
        group.exact = []
        if group.hop.text == "key":  # a trace from elsewhere may hold any text
            group.hop = dataclasses.replace(group.hop, text="<b>%{y}</b>")
    report = report_on(trace)
    show(report.to_html())

    holder = "kept['<b>%{y}</b>'][*]"
    assert words(page.locator(".tb-holder")) == holder
    assert MARKUP in words(page.locator("#source"))
    assert HOSTILE in words(page.locator("#limits"))
    steps = chart(page, "steps")
    assert holder in words(steps.locator(".legend"))
    assert steps.locator(".annotation").last.text_content() == ascii(trace.info.error)[1:-1]
    icicle = chart(page, "icicle")
    assert holder in icicle.locator(".icicle").first.text_content()
    point_at(page, icicle.locator(".slice", has_text="<i>&lt;.py:5").first)
    page.locator("#tooltip", has_text=MARKUP).wait_for()
    assert page.locator("img, a:not([href^='#'])").count() == 0

    show(f"<meta charset=utf-8>{report._repr_html_()}")
    assert HOSTILE in words(page.locator("body")) and MARKUP in words(page.locator("body"))
    assert page.locator("img, a, script").count() == 0


def test_the_policy_forbids_requests_and_foreign_scripts(browser, tmp_path):
    path = tmp_path / "report.html"
    foreign = '<script>document.title = "ran"</script><img src="beside.png"></body>'
    path.write_text(report_on(traced(lambda: None)).to_html().replace("</body>", foreign))
    with pytest.raises(AssertionError) as complaints, blank_page(browser) as page:
        page.goto(path.as_uri())
        title = page.title()
    assert title != "ran"
    assert re.search("script-src.*img-src|img-src.*script-src", str(complaints.value), re.DOTALL)


def fragmented(folder):
    """Holes of 40 MiB between blocks of 20, and a request for 100."""
    trace = large_trace(folder, site_count=100, block_count=0)
    blocks = [Block(20 * MIB, "live", 0), Block(40 * MIB, "free")] * 2
    trace.info.usage_at_refusal["cuda:0"] = DeviceUsage(
        400 * MIB, 120 * MIB, 360 * MIB, free=0, segments=[Segment(120 * MIB, blocks)] * 3
    )
    trace.info.failure = Failure("CUDA out of memory. Tried to allocate 100.00 MiB.")
    trace.info.error = "OutOfMemoryError"
    trace.sites[0] = dataclasses.replace(trace.sites[0], bytes_at_refusal=120 * MIB)
    trace.refusals["cuda:0"] = Refusal(0, 1, 100 * MIB, 360 * MIB, time_ns=10**9)
    return trace


def test_a_failure_is_marked_and_the_map_draws_holes_and_request_to_one_scale(page, show, tmp_path):
    show(report_on(fragmented(tmp_path)).to_html())
    card = words(page.locator("article").first)
    assert re.search(r"100.0 MiB refused on cuda:0, in step [\d,]+ Cause fragmentation", card)
    assert "out of memory: 100.0 MiB refused" in chart(page, "steps").text_content()
    assert "120.0 MiB at the failure" in words(chart(page, "icicle"))

    blocks = chart(page, "blocks")
    assert "The largest hole is 40.0 MiB. The request needed 100.0 MiB" in words(blocks)
    bars = blocks.locator(".point path")
    widths = bars.evaluate_all("bars => bars.map(bar => bar.getBBox().width)")
    in_mib = [round(width / widths[-1] * 100) for width in widths]
    assert in_mib == [40] * 6 + [20] * 6 + [120] * 3 + [100]
    point_at(page, bars.first)
    page.locator("#tooltip", has_text="40.0 MiB free").wait_for()
    drag(page, blocks, 0.25, 0.5)
    assert x_range(blocks) == pytest.approx([30, 60], abs=1)


def test_doubt_is_shown_as_doubt_and_a_post_mortem_with_its_facts(leaky, tmp_path):
    report = report_on(leaky)
    growth = dataclasses.replace(report.findings[0], severity="note", undecided=True)
    inline = dataclasses.replace(report, verdict="unknown", findings=(growth,))._repr_html_()
    assert re.search(r"^Unknown Memory has grown.* Growth cpu grows.* Largest ?40.0", prose(inline))
    assert inline.count('class="tb-card tb-unknown"') == 2

    report = report_on(fragmented(tmp_path))
    oom = dataclasses.replace(report.oom, fixed_bytes=MIB, fixed_parts=(Part("parameters", MIB),))
    said = prose(dataclasses.replace(report, verdict="unknown", oom=oom)._repr_html_())
    assert said.startswith("Possibly out of memory") and "Fixed 1.0 MiB at any batch" in said


def test_source_can_be_left_out(leaky, tmp_path):
    for trace, texts in (
        (leaky, ["del scratch", ".append(scratch", "torch.ones("]),
        (fragmented(tmp_path), ["= layer_"]),
    ):
        report = report_on(trace)
        with_source, without = report.to_html(), report.to_html(source=False)
        assert [(text in with_source, text in without) for text in texts] == [(True, False)] * len(
            texts
        )
    assert re.search(r"requested at large.py:\d+ in \w+ ", prose(without))


def test_a_trace_without_scans_goes_by_line_and_one_without_steps_shows_its_peak(leaky, page, show):
    unscanned = dataclasses.replace(leaky, scans=[], ended="killed")
    show(report_on(unscanned).to_html())
    assert words(chart(page, "steps").locator("[aria-pressed=true]")) == "by line"
    assert "killed" in chart(page, "steps").locator(".annotation").last.text_content()
    assert words(chart(page, "icicle").locator("[aria-pressed=true]")) == "by call stack"
    (cpu,) = panels(report_on(unscanned), dataclasses.replace(unscanned, samples=[]))
    assert (cpu.over_steps, cpu.at_peak.icicle.bytes) == (None, 52 * MIB)


def test_a_trace_cut_anywhere_gives_a_page(tmp_path, monkeypatch):
    monkeypatch.setattr(html_report, "_scripts", dict)
    path = tmp_path / "run.tbt"
    traced(leak, path=path)
    whole = path.read_bytes().rstrip(b"\0")
    for length in range(len(whole) - 1, 4200, -len(whole) // 12):
        path.write_bytes(whole[:length])
        said = prose(report_on(read_trace(str(path))).to_html())
        assert "cut off or damaged" in said and "charts failed" not in said


def test_a_fault_in_the_charts_leaves_the_findings(leaky):
    unknown_site = Sample(99, 0, 0, StepKind.MARK, None, 0, [(10**9, 1, 1)])
    broken = dataclasses.replace(leaky, samples=[*leaky.samples, unknown_site])
    said = prose(report_of(diagnose(leaky), [broken]).to_html())
    assert "Held by kept[*]" in said and "Making the charts failed" in said


def test_of_many_ranks_only_the_most_telling_are_charted(leaky, launch_recorded, tmp_path):
    # In a process of its own, since this one's host memory may grow meanwhile.
    steady = f"for _ in range({STEPS}): torch.ones({MIB}); core.mark_step()"
    (tmp_path / "steady.py").write_text(
        f"import torch\nfrom tensorblame.extension import core\n{steady}\n"
    )
    launch_recorded("steady.py")
    healthy = read_trace(str(tmp_path / "run.tbt"))
    assert diagnose(healthy).verdict == "healthy"
    traces = {}
    for rank in range(6):
        own = leaky if rank == 5 else healthy
        info = dataclasses.replace(own.info, rank=rank, world_size=6)
        traces[f"run.rank{rank}.tbt"] = dataclasses.replace(own, info=info)
    diagnosis, paths = merge_trees(
        [Tree([member_of(*entry)]) for entry in traces.items()], {}, is_alone=False
    )
    said = prose(report_of(diagnosis, [traces[path] for path in paths[:MOST_CHARTED]]).to_html())
    assert "On rank 5 only Held by kept[*]" in said
    assert "Only the 4 most telling of 6 processes" in said
    assert [*dict.fromkeys(re.findall(r"rank (\d) · cpu", said))] == ["5", "0", "1", "2"]


def test_a_trace_at_the_cap_is_thinned_and_stays_under_10_mb(page, show, tmp_path):
    trace = large_trace(tmp_path, site_count=20_000)
    text = report_on(trace).to_html()
    assert len(text.encode()) < 10_000_000
    show(text)
    assert "thinned to 1,024 points" in words(chart(page, "steps"))
    assert "100,000 blocks are thinned to" in words(chart(page, "blocks"))
    live, levels = {}, []
    for sample in trace.samples:
        live.update((site, count) for site, count, _ in sample.changes)
        levels.append(sum(live.values()))
    bands = page.evaluate("JSON.parse(document.querySelector('figure script').text).bands")
    for own in bands.values():
        changes = zip(*(band["changes"] for band in own), strict=True)
        assert list(accumulate(map(sum, changes))) == levels


def test_devices_that_would_pass_the_size_limit_are_named_and_left_out(tmp_path, monkeypatch):
    report = report_on(large_trace(tmp_path, devices=2, site_count=200, block_count=200))
    limit = len(report.to_html().encode()) - 50_000
    monkeypatch.setattr(html_report, "_LARGEST_PAGE", limit)
    text = report.to_html()
    assert len(text.encode()) <= limit
    assert "these have no charts: cuda:1, host." in prose(text)


def test_the_inline_view_is_small_takes_the_theme_and_styles_nothing_else(leaky, page, show):
    inline = report_on(leaky)._repr_html_()
    assert len(inline) < 10_000
    show(f'<meta charset=utf-8><body style="color: rgb(1, 2, 3)">{inline}')
    colour = page.locator(".tb-holder").evaluate("holder => getComputedStyle(holder).color")
    rules = page.evaluate("[...document.styleSheets[0].cssRules].map(rule => rule.selectorText)")
    assert colour == "rgb(1, 2, 3)"
    assert {part.split()[0] for rule in rules for part in rule.split(",")} == {".tensorblame"}


def test_a_page_is_recognised_without_importing_what_makes_one(leaky):
    assert html_report.is_html_report(report_on(leaky).to_html().encode()[:256])
    assert not html_report.is_html_report(b'<!doctype html>\n<html lang="en"><title>tensorblame')
    code = "import sys, tensorblame.render.html.page; print({'jinja2', 'plotly'} & {*sys.modules})"
    assert python("-c", code).stdout == "set()\n"
