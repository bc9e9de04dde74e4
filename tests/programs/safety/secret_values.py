"""A leak in which a secret is in every value, variable and argument."""

import os
import sys

import torch

from programs.jobs import trainer

secret = os.environ["API_TOKEN"]
number = int(os.environ["PIN"])


class Client:
    def __init__(self):
        self.password, self.environment, self.argv = secret, dict(os.environ), sys.argv

    def __repr__(self):
        return secret


def main(token=secret):
    train, kept = trainer(), {"by_name": []}
    for _ in range(14):
        train()
        as_bytes = torch.tensor(list(secret.encode()), dtype=torch.uint8).repeat(1 << 13)
        as_numbers = torch.full((1 << 14,), number)
        kept["by_name"].append((as_bytes, as_numbers, as_bytes.numpy(), token * 9999, Client()))
        kept[Client()] = kept[secret.encode()] = kept[as_numbers[0]] = as_bytes
    raise SystemExit(secret)


main()
