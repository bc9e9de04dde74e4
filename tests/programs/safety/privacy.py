"""Jobs whose errors or trace files must give nothing away."""

import os

from programs import main
from programs.jobs import leave_out_heap_walks, recording, trainer
from tensorblame.record.scan import models


def secrets_in_errors():
    url = os.environ["URL"]

    def fail(*_):
        raise ValueError(f"no reply from {url}")

    models.ModelWatch._inspect = fail
    trainer()()
    raise RuntimeError(f"out of memory: 512 bytes for {url}, Bearer FAKEBEARER")


def mode_of_the_trace():
    os.umask(0)
    leave_out_heap_walks()
    with recording("run.tbt"):
        print(oct(os.stat("run.tbt").st_mode & 0o777))


if __name__ == "__main__":
    main(globals())
