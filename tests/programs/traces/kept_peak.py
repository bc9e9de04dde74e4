"""Jobs whose peak comes long before their trace's last slot."""

import torch

from programs import main
from programs.jobs import kill_self, leave_out_heap_walks, recording
from tensorblame.extension import core
from tensorblame.formats.tbt.header import read_header


def killed_long_after_the_peak():
    leave_out_heap_walks()
    with recording("run.tbt", cap=1 << 20), open("run.tbt") as file:
        for step in range(1, 101):
            for _ in range(2000):
                torch.empty(1 << 20 if step == 30 else 1, dtype=torch.uint8)
            core.mark_step()
        core.flush()
        assert read_header(file.fileno(), "").generation >= 3
        kill_self()


if __name__ == "__main__":
    main(globals())
