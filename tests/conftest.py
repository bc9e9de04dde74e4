import pytest

pytest.register_assert_rewrite("support", "leaks", "real_models")
