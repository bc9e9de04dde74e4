"""`tensorblame fit` on scripts whose loop is Trainer's or Lightning's."""

import pytest

from programs.fit import frameworks
from support.fitting import assert_is_edge, fit, remedies

pytestmark = pytest.mark.simulator  # a GPU has no time for so many processes


@pytest.fixture(scope="module")
def launcher(new_launcher):
    modules = ("transformers.trainer", "transformers.models.llama.modeling_llama", "lightning")
    with new_launcher(*modules) as launcher:
        yield launcher


def test_trainer_is_stopped_before_its_checkpoint(capped, tmp_path):
    earlier = tmp_path / "output/checkpoint-8/model.safetensors"
    earlier.parent.mkdir(parents=True)
    earlier.write_text("a week of training")
    answer = fit(capped, frameworks.trainer, flags=())
    assert [*(tmp_path / "output").rglob("*")] == [earlier.parent, earlier]
    assert earlier.read_text() == "a week of training"
    assert "after 8 steps, before the script saved" in " ".join(answer["limits"])
    assert "gradient_checkpointing=True" in remedies(answer)["checkpointing"]["how"]
    assert_is_edge(capped, frameworks.trainer, answer["largest"], 0.1)
    assert_is_edge(
        capped, frameworks.trainer, remedies(answer)["bf16"]["largest"], 0.1, OPTIONS="bf16=True"
    )


def test_lightning_with_its_sanity_check(capped, tmp_path):
    answer = fit(capped, frameworks.lightning, flags=())
    assert not (tmp_path / "lightning_logs").exists()
    assert remedies(answer)["checkpointing"]["title"] == "checkpointing of task.net.blocks"
    assert "bf16-mixed" in remedies(answer)["bf16"]["how"]
    assert_is_edge(capped, frameworks.lightning, answer["largest"], 0.1)
