"""On the path of `make test-gpu-simulated`, it hides what a GPU machine need not have."""

import sys

sys.modules.update(dict.fromkeys(["plotly", "nbclient", "IPython", "memray", "wcwidth"]))
