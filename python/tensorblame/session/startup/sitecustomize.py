"""Runs the sitecustomize that this one hides, and then has the process recorded or probed.

Any Python may get it, of any age and without tensorblame, and must then start as usual.
"""

import os
import sys

_ours = sys.modules.pop(__name__)
_folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [path for path in sys.path if os.path.abspath(path) != _folder]
try:
    __import__("sitecustomize")
except ImportError as error:
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    sys.modules.setdefault(__name__, _ours)
    try:
        if "TENSORBLAME_PROBE" in os.environ:
            from tensorblame.record.probe.start import start

            start()
        elif "TENSORBLAME_JOB" in os.environ:
            from tensorblame.session.children import join

            join()
    except (ImportError, SyntaxError, TypeError):
        pass
