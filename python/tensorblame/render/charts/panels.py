"""All the charts of one process, device by device."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from tensorblame.analysis.devices import devices
from tensorblame.analysis.overview import host
from tensorblame.analysis.run_index import RunIndex
from tensorblame.model.diagnosis import Device, Diagnosis, Host, OutOfMemory, PeakTensor
from tensorblame.model.trace import Trace
from tensorblame.oom.postmortem import post_mortem
from tensorblame.render.charts.blocks import BlockMap, block_map
from tensorblame.render.charts.icicle import Icicle, icicle
from tensorblame.render.charts.kernels import Work, kernels_by_line
from tensorblame.render.charts.labels import Label, Labeller
from tensorblame.render.charts.modules import ModuleRow, by_module
from tensorblame.render.charts.over_steps import OverSteps, host_over_steps, tensors_over_steps
from tensorblame.render.charts.step_reader import Absence, StepReader
from tensorblame.render.charts.timeline import Timeline, timelines
from tensorblame.render.phrases import whose
from tensorblame.wording.oom import word_post_mortem


@dataclass(frozen=True)
class Moment:
    """The tensors at the peak, or at the failure."""

    name: Literal["the peak", "the failure"]
    icicle: Icicle
    tensors: Sequence[PeakTensor]
    modules: ModuleRow | None


@dataclass(frozen=True)
class Panel:
    """The charts of one device, or of the host. What the trace has no figures for is None."""

    whose: str  # its process, if the job has several
    capacity: int | None
    over_steps: OverSteps | None
    device: Device | None = None
    host: Host | None = None
    oom: OutOfMemory | None = None  # if it is this device's
    timelines: list[Timeline] = field(default_factory=list)
    absences: list[Absence] = field(default_factory=list)
    at_failure: Moment | None = None
    at_peak: Moment | None = None
    blocks: BlockMap | None = None
    kernels: Work | None = None

    def labels(self) -> Iterator[Label]:
        """The most prominent first."""
        for bands in self.over_steps.bands.values() if self.over_steps else ():
            yield from (band.label for band in bands)
        yield from (kind.label for kind in (self.blocks.totals if self.blocks else ()))
        for timeline in self.timelines:
            yield from timeline.main_lines()
        yield from self.kernels.parts if self.kernels else ()
        for moment in filter(None, (self.at_failure, self.at_peak)):
            nodes = [node for tree in moment.icicle.trees.values() for node in tree]
            yield from (node.label for node in sorted(nodes, key=lambda node: -node.bytes))


def _moment(run: RunIndex, labeller: Labeller, device: Device, *, at_peak: bool) -> Moment | None:
    if not (tree := icicle(run, labeller, device.name, at_peak=at_peak)):
        return None
    composition = device.peak if at_peak else run.composer.at_refusal(device.name)
    return Moment(
        "the peak" if at_peak else "the failure",
        tree,
        composition.tensors if composition else (),
        by_module(run.trace, labeller, device.name, at_peak=at_peak),
    )


def panels(diagnosis: Diagnosis, trace: Trace) -> Iterator[Panel]:
    """Devices that a finding or a failure names come first, and the host last."""
    run, rank, pid = RunIndex(trace), trace.info.rank, trace.info.pid
    is_merged = len(diagnosis.processes) > 1  # then its devices and failure may be another's
    findings = [
        finding
        for finding in diagnosis.findings
        if not is_merged or rank in finding.ranks or pid in finding.processes
    ]
    name_of_own = (
        f"rank {rank}" if diagnosis.ranks and rank is not None else whose(diagnosis, (), [pid or 0])
    )
    labeller, steps = Labeller(run, findings), StepReader(trace)
    own_devices = devices(run) if is_merged else diagnosis.devices
    oom, failure = diagnosis.oom, trace.info.failure
    if is_merged:
        oom = word_post_mortem(post_mortem(run, failure, ())) if failure else None
    failed = oom.device if oom else None
    of_tensors = (finding for finding in findings if finding.kind != "host-heap")
    troubled = {f.device for f in of_tensors if f.severity == "problem" or f.undecided}
    for device in sorted(own_devices, key=lambda d: (d.name != failed, d.name not in troubled)):
        name = device.name
        was_refused = bool(oom and name == failed and oom.requested_bytes is not None)
        inside = list(timelines(run, labeller, steps, name, has_failed=was_refused))
        panel = Panel(
            name_of_own,
            trace.info.capacities.get(name),
            tensors_over_steps(run, labeller, name, oom),
            device=device,
            oom=oom if name == failed else None,
            timelines=[step for step in inside if isinstance(step, Timeline)],
            absences=[step for step in inside if isinstance(step, str)],
            at_failure=_moment(run, labeller, device, at_peak=False) if was_refused else None,
            at_peak=_moment(run, labeller, device, at_peak=True),
            blocks=block_map(trace, labeller, name, oom, steps.map_at_peak(name)),
            kernels=kernels_by_line(trace, labeller, name),
        )
        if device.peak_bytes or device.refused_requests or panel.blocks or panel.kernels:
            yield panel
    if resident := host_over_steps(run, oom):
        yield Panel(name_of_own, resident.capacity, resident, host=host(trace))
