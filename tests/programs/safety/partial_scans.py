"""Growth that a limited scan could miss or misread. Each prints its verdict and its holders."""

import numpy as np
import torch
from torch import nn

import tensorblame
from programs import main
from programs.jobs import during_scans, holders_in, trainer


def outcome(run):
    print(run.report().verdict, *holders_in(run.report()))


def a_graph_beside_many_views():
    with tensorblame.profile() as run:
        samples = list(zip(torch.ones(10_000, 8), torch.ones(10_000, 1), strict=True))
        model, total = nn.Linear(8, 1), 0
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        for inputs, target in samples[:40]:
            loss = (model(inputs) - target).square().mean()
            loss.backward()
            optimizer.step()
            total += loss
    outcome(run)


def a_loop_with_no_model_after_one_that_builds():
    with tensorblame.profile() as run:
        weights, frames = [torch.ones(64, 256) for _ in range(30)], []
        for _ in range(200):
            frames.append(np.repeat((weights[0] + 1).tanh().numpy(), 4))
    outcome(run)


def in_every_sixteenth_item():
    texts, log, train = [str(number) for number in range(2_000_000)], [], trainer()
    with tensorblame.profile() as run:
        for _ in range(1500):
            log.extend({"loss": loss} for loss in [train()] * 15)
            log.append({"preds": np.ones(1 << 12)})
    outcome(run)
    return texts


def in_a_few_of_many_records():
    records, train = [{"ids": [number]} for number in range(400_000)], trainer()
    with tensorblame.profile() as run:
        for step in range(600):
            train()
            records[step]["prediction"] = np.ones(1 << 15)
    outcome(run)


def a_fixed_buffer_that_fills():
    """Also prints whether any scan walked twice, as one does to look for growth."""
    records, train, walks = [{"ids": [number]} for number in range(400_000)], trainer(), []
    frames = np.zeros((200, 1 << 20), np.uint8)
    during_scans(lambda: walks.append(step))
    step = -1
    with tensorblame.profile() as run:
        for step in range(len(frames)):
            train()
            frames[step] = 1
        print(len(walks) > len(set(walks)))
    outcome(run)
    return records


if __name__ == "__main__":
    main(globals())
