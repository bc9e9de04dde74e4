"""A steady job whose heap rises a little, late. It prints the steps at which it was paused."""

import torch

import tensorblame
from programs import main
from tensorblame.record.scan import heap_gauge, schedule


def rises_late(kind):
    make = {"malloc": lambda: b"x" * 100_000, "python": lambda: [str(n) for n in range(2000)]}[kind]
    heap_gauge._QUICK_READING = heap_gauge._ALLOWANCE = heap_gauge._LONGEST_MALLOC_QUERY = 60
    schedule._CHECK_TIME_SHARE = 1e-9  # so that steps alone space the checks
    checked, is_due = [], schedule.Schedule.is_due

    def note_check(self, now, *args, **options):
        checked.append(now.ticks)
        return is_due(self, now, *args, **options)

    schedule.Schedule.is_due = note_check
    holes, kept = [make() for _ in range(200)], []
    del holes[::2]
    optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=0)
    with tensorblame.profile():
        for step in range(1200):
            optimizer.step()
            if 1000 <= step < 1003:  # too little for the resident size to bring a check
                kept.append(make())
    print(*checked)


if __name__ == "__main__":
    main(globals())
