"""A project of two files, and edits to it that leave its memory as it is. The text is the test."""

import re
import textwrap

PROJECT = {
    "net.py": """\
import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.up = nn.Linear(width, 2 * width)
        self.down = nn.Linear(2 * width, width)

    def forward(self, x):
        h = self.up(x)
        h = torch.tanh(h)
        h = torch.tanh(h)
        return x + self.down(h)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 32))
        self.blocks = nn.ModuleList(Block(32) for _ in range(2))
        self.head = nn.Linear(32, 10)

    def forward(self, x):
        x = self.stem(x)
        for block in self.blocks:
            x = block(x)
        return self.head(x)
""",
    "train.py": """\
import torch
from net import Net

ROWS = 512


def make_tables():
    tables = []
    tables.append(torch.zeros(1000))
    tables.append(torch.zeros(3000))
    scale = torch.ones(5000)
    return tables, scale


def loss_of(model):
    out = model(torch.randn(ROWS, 16))
    soft = out.exp().sigmoid()
    return soft.mean()


def main():
    tables = make_tables()
    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for _ in range(3):
        loss = loss_of(model)
        optimizer.zero_grad(); loss.backward(); optimizer.step()


main()
""",
}


def replaced(project, *changes):
    """Each change is a text and its replacement, in all files."""
    for old, new in changes:
        assert any(old in text for text in project.values()), old
        project = {name: text.replace(old, new) for name, text in project.items()}
    return project


def _definition(text, name):
    return re.search(rf"^(def|class) {name}\b.*?\n\n\n", text + "\n\n", re.M | re.S)[0]


def moved_lines(project):
    spread = {name: text.replace(":\n", ":\n# A comment.\n\n") for name, text in project.items()}
    return {name: f'"""A\ndocstring."""\n\n{text}' for name, text in spread.items()}


def indented(project):
    return {name: "if True:\n" + textwrap.indent(text, "  ") for name, text in project.items()}


def reordered(project):
    small, large = (f"    tables.append(torch.zeros({count}))\n" for count in (1000, 3000))
    up, down = re.findall(r" +self\.(?:up|down) = .*\n", project["net.py"])
    tables = _definition(project["train.py"], "make_tables")
    return replaced(
        project,
        (tables, ""),
        ("def main", f"{tables}def main"),
        (small + large, large + small),
        (up + down, down + up),
    )


def renamed_things(project):
    names = {"loss_of": "objective", "make_tables": "set_up", "Net": "Model", "soft": "squashed"}
    return replaced(project, *names.items(), ("self.head", "self.output"), ("scale", "gain"))


def renamed_files(project):
    project = replaced(project, ("from net ", "from models.layers "))
    return {"models/layers.py": project["net.py"], "train_v2.py": project["train.py"]}


def moved_function(project):
    tables = _definition(project["train.py"], "make_tables")
    project = replaced(project, (tables, "from tables import make_tables\n"))
    return {"tables.py": f"import torch\n{tables}", **project}


def joined_files(project):
    return {"train.py": project["train.py"].replace("from net import Net\n", project["net.py"])}


def reformatted(project):
    return replaced(
        project,
        ("nn.Sequential(nn.Linear(16, 32), ", "nn.Sequential(\nnn.Linear(16, 32),\n"),
        ("nn.ReLU(), nn.Linear(32, 32))", "nn.ReLU(),\nnn.Linear(32, 32),\n)"),
        ("out.exp().sigmoid()", "(\nout\n.exp()\n.sigmoid()\n)"),
        ("; ", "\n        "),
    )


def split_lines(project):
    return replaced(
        project,
        ("model(torch.randn(ROWS, 16))", "torch.randn(ROWS, 16)\n    out = model(out)"),
        ("soft = out.exp().sigmoid()", "raised = out.exp()\n    soft = raised.sigmoid()"),
    )


def extracted_function(project):
    return replaced(
        project,
        ("out.exp().sigmoid()", "squash(out)"),
        (
            "def main",
            "def squash(values):\n    return torch.sigmoid(torch.exp(values))\n\n\ndef main",
        ),
    )


EDITS = [
    moved_lines,
    indented,
    reordered,
    renamed_things,
    renamed_files,
    moved_function,
    joined_files,
    reformatted,
    split_lines,
    extracted_function,
]
