"""Under torchrun, rank 1 fails in the first attempt. Neither rank imports torch."""

import glob
import os
import sys
import time

while len(glob.glob("run.*.tbt")) < 2:  # torchrun kills the other rank when one fails
    time.sleep(0.01)
if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
    sys.exit(1) if os.environ["RANK"] == "1" else time.sleep(300)
