"""What sets one rank apart from the others of its job."""

from collections.abc import Iterator, Mapping, Sequence

from tensorblame.job.members import peak_bytes, uses_gpu
from tensorblame.model.diagnosis import Diagnosis, Finding
from tensorblame.model.ranks import Difference, DifferenceCode
from tensorblame.model.trace import Ending
from tensorblame.units import MIB

_FAR_ABOVE, _FAR_BELOW, _SMALLEST_EXCESS = 1.25, 0.5, 4 * MIB
_SLACK_OF_STEPS = 0.05  # running ranks are read one after another
_ENDINGS: dict[Ending, DifferenceCode] = {
    "error": "error",
    "killed": "killed",
    "running": "running",
}


class Comparison:
    def __init__(
        self, diagnoses: Mapping[int, Diagnosis], findings: Sequence[Finding], *, by_steps: bool
    ) -> None:
        self._diagnoses, self._by_steps = diagnoses, by_steps
        on_gpu = any(map(uses_gpu, diagnoses.values()))
        self.peaks = {rank: peak_bytes(one, on_gpu=on_gpu) for rank, one in diagnoses.items()}
        self._rare_problems = [
            finding
            for finding in findings
            if finding.severity == "problem" and finding.ranks and self._are_few(len(finding.ranks))
        ]
        self._few_ran_out = self._are_few(sum(one.oom is not None for one in diagnoses.values()))
        peaks = sorted(filter(None, self.peaks.values())) or [0]
        steps = sorted(one.steps for one in diagnoses.values())
        self._usual_peak, self._usual_steps = peaks[(len(peaks) - 1) // 2], steps[len(steps) // 2]
        self._endings = [one.ended for one in diagnoses.values()]

    def _are_few(self, count: int) -> bool:
        return count * 2 <= len(self._diagnoses)

    def differences(self, rank: int) -> Iterator[Difference]:
        own = self._diagnoses[rank]
        if own.oom and self._few_ran_out:
            yield Difference("ran-out")
        elif own.ended in _ENDINGS and self._are_few(self._endings.count(own.ended)):
            yield Difference(_ENDINGS[own.ended])
        for finding in self._rare_problems:
            if rank in finding.ranks:
                yield Difference("leak" if finding.bytes_per_step else "problem", finding.holder)
        peak, usual = self.peaks[rank], self._usual_peak
        is_low = peak < usual * _FAR_BELOW and own.steps >= self._usual_steps  # not by ending early
        if (peak > usual * _FAR_ABOVE or is_low) and abs(peak - usual) >= _SMALLEST_EXCESS:
            yield Difference("peak", None, peak, usual)
        slack = self._usual_steps * _SLACK_OF_STEPS + 1 if own.ended == "running" else 0
        if self._by_steps and own.steps < self._usual_steps - slack:
            yield Difference("steps", None, own.steps, self._usual_steps)
