"""A fork starts CUDA and leaks on it, and then has DataLoader workers, which cannot use CUDA."""

import multiprocessing

import torch


def train():
    model, kept = torch.nn.Linear(64, 512).cuda(), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    samples = torch.ones(14, 512, 64)
    for batch in torch.utils.data.DataLoader(
        samples, num_workers=1, multiprocessing_context="fork"
    ):
        output = model(batch.cuda())
        output.mean().backward()
        optimizer.step()
        kept.append(output.detach())


(child := multiprocessing.get_context("fork").Process(target=train)).start()
child.join()
