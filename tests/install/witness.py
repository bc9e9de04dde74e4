"""Copied into each environment, where it notes at exit which torch and which of our files ran."""

import atexit
import json
import sys


@atexit.register
def testify():
    ours = [module for name, module in sys.modules.items() if name.startswith("tensorblame")]
    seen = {"torch": sys.modules["torch"].__version__, "files": [each.__file__ for each in ours]}
    with open("witness.json", "w") as file:
        json.dump(seen, file)
