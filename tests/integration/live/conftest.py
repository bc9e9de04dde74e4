import time

import pytest


@pytest.fixture(scope="session")
def eventually():
    """Calls a function until its result is true, and returns that."""

    def eventually(function):
        deadline = time.monotonic() + 120
        while not (result := function()):
            assert time.monotonic() < deadline, "it never came true"
            time.sleep(0.02)
        return result

    return eventually
