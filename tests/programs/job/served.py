"""An ASGI application that keeps each output. It answers with its process id and the result."""

import os

import torch

torch.manual_seed(0)
model = torch.nn.Linear(64, 512)
history = []


async def app(scope, receive, send):
    with torch.no_grad():
        history.append(model(torch.ones(512, 64)))
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send(
        {"type": "http.response.body", "body": b"%d %r" % (os.getpid(), history[-1].sum().item())}
    )
