"""Real libraries: a planted leak is found, and healthy use gives no problem."""

import functools

import pytest
import torch
from torch import nn

from programs import real_models
from programs.leaks import batch, network, train
from support import problems, record, source_of

pytestmark = pytest.mark.imports_libraries


@pytest.mark.parametrize("name", real_models.PLANTED)
def test_planted_leak(name):
    real_models.check_planted(name, "cpu")


def transformers_trainer(folder):
    from transformers import Trainer, TrainingArguments

    rows = [{"input_ids": row, "labels": row} for row in torch.randint(2000, (64, 32))]
    arguments = TrainingArguments(
        folder, use_cpu=True, report_to=[], save_strategy="no", eval_strategy="epoch",
        per_device_train_batch_size=4, per_device_eval_batch_size=4, num_train_epochs=2,
    )  # fmt: skip
    model = real_models.small_gpt2()
    Trainer(
        model, arguments, train_dataset=rows, eval_dataset=rows, compute_metrics=lambda _: {}
    ).train()


def lightning_trainer(folder):
    import lightning

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = network("cpu")

        def training_step(self, inputs):
            loss = self.net(inputs).square().mean()
            self.log("loss", loss, on_epoch=True)
            return loss

        def validation_step(self, inputs):
            self.log("val_loss", self.net(inputs).mean())

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    loader = torch.utils.data.DataLoader(torch.randn(1024, 8), batch_size=64)
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=2, logger=False, default_root_dir=folder
    )
    trainer.fit(Task(), loader, loader)


def generation(_):
    model = real_models.small_gpt2().eval()
    model.generate(torch.randint(2000, (32, 4)), max_new_tokens=50, do_sample=False, pad_token_id=0)


def mixed_precision(_):
    model, scaler = network("cpu"), torch.amp.GradScaler("cpu")
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(20):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            loss = model(batch("cpu")).float().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()


def compiled(_):
    model = torch.compile(network("cpu"), backend="aot_eager")
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(20):
        train(model, optimizer, "cpu")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "program", [transformers_trainer, lightning_trainer, generation, mixed_precision, compiled]
)
def test_healthy_use_gives_no_problem(program, tmp_path):
    report = record(program, str(tmp_path))
    assert report.verdict == "healthy", str(report)


@pytest.mark.filterwarnings("ignore")
def test_logits_that_a_trainer_joins_by_padding_are_named(tmp_path):
    from transformers import Trainer, TrainingArguments

    rows = [
        {"input_ids": row, "labels": row}
        for index in range(30)
        for row in torch.randint(2000, (4, 32 - index % 3))
    ]
    arguments = TrainingArguments(
        tmp_path, use_cpu=True, report_to=[], per_device_eval_batch_size=4
    )
    trainer = Trainer(real_models.small_gpt2(), arguments, compute_metrics=lambda _: {})
    tensors = rows  # has the holder's last name, and is not what stores into it
    report = record(trainer.evaluate, tensors)
    assert (report.findings[0].severity, report.findings[0].holder) == ("note", "all_preds.tensors")
    assert "preprocess_logits_for_metrics=" in report.findings[0].fix
    assert next(iter(report.devices[0].peak.categories)) == "other tensors"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_cached", [False, True])
def test_the_result_of_lightnings_predict_is_no_leak_but_a_cache_is(tmp_path, is_cached):
    import lightning

    widen = functools.lru_cache(None if is_cached else 0)(lambda inputs: inputs.repeat(1, 1000))

    class Task(lightning.LightningModule):
        def forward(self, inputs):
            return widen(inputs).sum() if is_cached else widen(inputs)

    trainer = lightning.Trainer(accelerator="cpu", logger=False, default_root_dir=tmp_path)
    loader = torch.utils.data.DataLoader(torch.ones(30 * 64, 8), batch_size=64)
    report = record(lambda: trainer.predict(Task(), loader))
    assert report.findings[0].severity == ("problem" if is_cached else "note")
    assert is_cached or "return_predictions=False" in report.findings[0].fix
    assert ("widen(inputs)" if is_cached else "trainer.predict(") in source_of(
        report.findings[0].stored_at
    )


@pytest.mark.filterwarnings("ignore")
def test_outputs_that_a_hook_clears_after_the_only_epoch_are_undecided(tmp_path):
    import lightning

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net, self.outputs = network("cpu"), []

        def training_step(self, inputs):
            self.outputs.append(inputs.repeat(1, 1000))
            return self.net(inputs).square().mean()

        def on_train_epoch_end(self):
            self.outputs.clear()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0)

    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=1, logger=False, default_root_dir=tmp_path
    )
    loader = torch.utils.data.DataLoader(torch.ones(20 * 64, 8), batch_size=64)
    report = record(trainer.fit, Task(), loader)
    assert (report.verdict, report.findings[0].reasons[0].id) == ("unknown", "maybe-reset")


@pytest.mark.filterwarnings("ignore")
def test_a_metric_that_lightning_will_reset_is_undecided_and_another_leaks(tmp_path):
    import lightning
    from torchmetrics import CatMetric

    class Scored(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net, self.logged, self.computed = network("cpu"), CatMetric(), CatMetric()
            self.logged.compute = self.computed.compute = lambda: torch.ones(())

        def training_step(self, inputs):
            self.logged.update(inputs.repeat(1, 1000))
            self.computed.update(inputs.repeat(1, 1001))
            self.log("one", self.logged, on_step=False, on_epoch=True)
            self.log("other", self.computed.compute())
            return self.net(inputs).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0)

    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=1, logger=False, default_root_dir=tmp_path
    )
    loader = torch.utils.data.DataLoader(torch.ones(20 * 64, 8), batch_size=64)
    findings = record(trainer.fit, Scored(), loader).findings
    outcomes = {each.holder.split(".")[-2]: each.reasons[0].id for each in findings}
    assert outcomes == {"logged": "maybe-reset", "computed": "steady"}


def test_a_compiled_step_is_counted_and_gets_no_further_graphs():
    def program(graphs):
        torch.compiler.reset()
        model = network("cpu")
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        step = torch.compile(train, backend=lambda graph, _: graphs.append(graph) or graph)
        for _ in range(12):
            step(model, optimizer, "cpu")

    plain, recorded = [], []
    program(plain)
    assert record(program, recorded).steps == 12
    assert len(recorded) == len(plain) > 0


def test_stock_models_keep_no_stray_parameters():
    import timm
    import torchvision

    def program():
        with torch.no_grad():
            models = [
                torchvision.models.mobilenet_v3_small(),
                torchvision.models.squeezenet1_1(),
                timm.create_model("resnet10t", features_only=True),
                timm.create_model("vit_tiny_patch16_224", img_size=64, depth=2),
            ]
            for model in models:
                nn.DataParallel(model.eval())(torch.ones(1, 3, 64, 64))
            nn.DataParallel(real_models.small_gpt2())(torch.ones(1, 4, dtype=torch.long))
            nn.DataParallel(type("Mine", (nn.GRU,), {})(4, 4))(torch.ones(2, 4))

    report = record(program)
    assert problems(report) == []
    assert "unregistered-parameter" not in [finding.kind for finding in report.findings]
