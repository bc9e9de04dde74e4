"""A leak planted in a stock model is found on a CUDA device."""

import pytest

from programs import real_models

pytestmark = [
    pytest.mark.imports_libraries,
    pytest.mark.filterwarnings("ignore:Attempting to run cuBLAS"),
]


@pytest.mark.parametrize("name", real_models.PLANTED)
def test_planted_leak(name):
    pytest.importorskip({"resnet18": "torchvision", "gpt2": "transformers"}[name])
    real_models.check_planted(name, "cuda")
