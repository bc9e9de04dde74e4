"""Stock models from torchvision and transformers, with and without a planted leak."""

import torch
import torch.nn.functional as F

from support import only_problem, problems, record, source_of

STEPS = 14


class Meter:
    def __init__(self):
        self.seen = []


def resnet18(device, leaky):
    import torchvision

    model, meter = torchvision.models.resnet18(num_classes=10).to(device), Meter()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for _ in range(STEPS):
        images, labels = torch.randn(4, 3, 32, 32, device=device), torch.arange(4, device=device)
        optimizer.zero_grad()
        F.cross_entropy(model(images), labels).backward()
        optimizer.step()
        with torch.set_grad_enabled(leaky):
            confidence = model(images).softmax(dim=1).amax()  # allocates
        meter.seen.append(confidence)


def small_gpt2():
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = {"vocab_size": 2000, "n_positions": 64, "n_embd": 64, "n_layer": 2, "n_head": 2}
    return GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=None))


def gpt2(device, leaky):
    model, meter = small_gpt2().to(device), Meter()
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(STEPS):
        tokens = torch.randint(2000, (4, 32)).to(device)
        outputs = model(tokens, labels=tokens)  # allocates
        optimizer.zero_grad()
        outputs.loss.backward()
        optimizer.step()
        meter.seen.append(outputs.logits if leaky else outputs.loss.item())


PLANTED = {
    "resnet18": (resnet18, "graph-retained", "meter.seen[*].grad_fn"),
    "gpt2": (gpt2, "container-growth", "meter.seen[*]"),
}


def check_planted(name, device):
    program, kind, holder = PLANTED[name]
    finding = only_problem(record(program, device, True))
    assert (finding.kind, finding.holder) == (kind, holder)
    assert finding.allocated_at[0].file == __file__
    assert source_of(finding.allocated_at[0]).endswith("# allocates")
    clean = record(program, device, False)
    assert (clean.verdict, clean.steps, problems(clean)) == ("healthy", STEPS, [])
