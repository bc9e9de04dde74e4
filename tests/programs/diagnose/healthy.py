"""Programs whose memory rises for good reasons. Each must be called healthy."""

import collections
import copy
import heapq
import random

import numpy as np
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from programs.leaks import batch, network, train
from support import MIB

HEALTHY = {}
WINDOW = 60


def healthy(reason=None):
    """`reason` is the one that must decide, if the growth is large enough for a note."""

    def register(program):
        HEALTHY[program.__name__] = program, reason
        return program

    return register


def training(each_step=lambda step, model: None, steps=40, model=None):
    model = model or network("cpu")
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(steps):
        train(model, optimizer, "cpu")
        each_step(step, model)
    return model


def block():
    return torch.ones(MIB // 4)


@healthy("levelled-off")
def buffer_that_fills():
    buffer = []
    training(lambda step, _: buffer.append(block()) if step < 25 else None)


@healthy("levelled-off")
def cache_of_random_keys():
    cache, draw = {}, random.Random(1)
    training(lambda *_: cache.setdefault(draw.randrange(30), block()), steps=120)


@healthy()
def arrays_cached_in_the_first_epoch():
    cache = {}
    training(lambda step, _: cache.setdefault(step % 40, np.ones(MIB // 8)), steps=120)


@healthy("bounded")
def deque_that_is_still_filling():
    recent = collections.deque(maxlen=50)
    training(lambda *_: recent.append(block()))


@healthy("bounded")
def preallocated_list():
    slots = [None] * 100
    training(lambda step, _: slots.__setitem__(step, block()))


class Ring:
    def __init__(self, capacity):
        self.capacity, self.memory, self.position = capacity, [], 0

    def push(self, item):
        if len(self.memory) < self.capacity:
            self.memory.append(None)
        self.memory[self.position] = item
        self.position = (self.position + 1) % self.capacity


@healthy("bounded")
def ring_with_a_capacity():
    ring = Ring(100)
    training(lambda *_: ring.push(block()))


@healthy()
def ring_of_arrays():
    ring = Ring(100)
    training(lambda *_: ring.push(np.ones(MIB // 8)))


@healthy("bounded")
def best_few_in_a_heap():
    best = []

    def keep(step, _):
        heapq.heappush(best, (step, block()))
        if len(best) > WINDOW:
            heapq.heappop(best)

    training(keep)


@healthy("bounded")
def window_by_slicing(width=WINDOW):
    model, recent = network("cpu"), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    for _ in range(40):
        train(model, optimizer, "cpu")
        recent = [*recent, block()][-width:]


def trim(items, most):
    while len(items) > most:
        del items[0]


@healthy("bounded")
def list_that_a_helper_trims():
    recent, settings = [], {"capacity": 2 * WINDOW}
    training(lambda *_: (recent.append(block()), trim(recent, settings["capacity"])))


@healthy("bounded")
def store_that_turns_items_away():
    def keep(step, _):
        if len(samples) >= WINDOW:
            return
        sample = block()
        samples[step] = sample

    samples = {}
    training(keep)


class Bank:
    rows = torch.empty(0, 1024)

    def add(self, new):
        self.rows = torch.cat([self.rows, new])[-50_000:]


@healthy("capped")
def tensor_that_keeps_its_last_rows():
    bank = Bank()
    training(lambda *_: bank.add(torch.ones(64, 1024)))


def slide(cache, new):
    if len(cache) >= 32:
        return torch.cat([cache[:2], cache[3:], new])
    return torch.cat([cache, new])


@healthy("levelled-off")
def window_that_has_just_filled():
    state = {"window": torch.empty(0, 1 << 14)}
    training(lambda *_: state.update(window=slide(state["window"], torch.ones(1, 1 << 14))))


class Budgeted:
    def __init__(self):
        self.max_bytes, self.used, self.tiles = 60 * MIB, 0, {}

    def put(self, key, tile):
        self.tiles[key] = tile
        self.used += tile.nbytes
        while self.used > self.max_bytes:
            self.used -= self.tiles.pop(next(iter(self.tiles))).nbytes


@healthy("capped")
def cache_with_a_budget_in_bytes():
    cache = Budgeted()
    training(lambda step, _: cache.put(step, block()))


@healthy("capped")
def reservoir_that_counts_for_itself():
    reservoir = []

    def sample(seen, _):
        if seen < WINDOW:
            reservoir.append(block())
        else:
            reservoir[seen % WINDOW] = block()

    training(sample)


@healthy("rebuilt")
def images_resized_for_each_stage():
    model = network("cpu")
    for side in range(128, 768, 128):
        images = torch.ones(4, side, side)
        training(steps=6, model=model)
    return images


@healthy()
def sweep_over_wider_models():
    for width in range(20, 200, 20):
        latest = training(steps=4, model=nn.Linear(8, 256 * width))
    return latest


@healthy()
def buffer_whose_first_entries_are_replaced():
    buffer = [block() for _ in range(50)]
    training(lambda step, _: buffer.__setitem__(step, block()))


@healthy("sawtooth")
def sawtooth_that_ends_high():
    epoch = []
    training(lambda step, _: epoch.append(block()) if step % 15 else epoch.clear(), steps=45)


@healthy("sawtooth")
def sawtooth_beside_a_copy_of_the_model_for_each_epoch():
    epoch, copies = [], {}

    def each_step(step, model):
        epoch.append(block())
        if step % 15 == 0:
            epoch.clear()
            copies["best"] = copy.deepcopy(model)

    training(each_step, steps=45)


@healthy("used-after-loop")
def predictions_that_a_metric_takes():
    model, outputs = training(steps=12), []
    for _ in range(30):
        outputs.append(model[0](batch("cpu")).detach().numpy())
    return sum(outputs)


@healthy()
def running_loss_of_each_epoch():
    model = nn.Linear(8, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    for _ in range(3):
        total = 0
        for _ in range(100):
            loss = model(torch.ones(8)).sum()
            loss.backward()
            optimizer.step()
            total += loss


@healthy()
def one_jump():
    kept = []
    training(lambda step, _: kept.append(torch.ones(8 * MIB)) if step == 35 else None)


@healthy()
def best_weights_replaced():
    best = {}
    training(lambda step, model: step % 7 or best.update(copy.deepcopy(model.state_dict())))


@torch.no_grad()
def predict(model, batches=30):
    outputs = []
    for _ in range(batches):
        outputs.append(model[0](batch("cpu")))
    return torch.cat(outputs).mean().item()


@healthy()
def predictions_collected_at_each_validation():
    training(lambda step, model: step % 10 == 9 and predict(model))


@healthy("scoped")
def predictions_collected_after_training():
    predict(training())


@healthy("used-after-loop")
def predictions_of_a_job_that_only_predicts():
    predict(network("cpu"))


@healthy("used-after-loop")
@torch.no_grad()
def predictions_in_a_comprehension():
    model = network("cpu")
    torch.cat([model[0](batch("cpu")) for _ in range(30)])


@healthy("used-after-loop")
def data_set_that_is_built():
    images = []
    for _ in range(30):
        images.append(block())
    return torch.utils.data.TensorDataset(torch.stack(images))


@healthy()
def tensor_that_a_function_extends_and_returns():
    def joined(count):
        rows = torch.ones(0)
        for _ in range(count):
            rows = torch.cat([rows, block()])
        return rows

    joined(12)


@healthy("loop-ended")
@torch.no_grad()
def gallery_and_then_queries():
    model, gallery = network("cpu"), {}
    for index in range(30):
        gallery[index] = model[0](batch("cpu"))
    for _ in range(30):
        model(batch("cpu"))


@healthy()
def folds_that_each_collect_predictions():
    for _ in range(3):
        predict(training(steps=12))


@healthy("used-after-loop")
def ensemble_of_folds():
    members = []
    for _ in range(6):
        members.append(training(steps=4, model=nn.Linear(8, 1 << 15)))
    return sum(member(batch("cpu")) for member in members).shape


@healthy()
def scalars_logged():
    losses = []
    training(lambda *_: losses.append(torch.ones(())), steps=200)


@healthy()
def batches_sorted_by_length():
    model = nn.Linear(8, 512)
    with torch.no_grad():
        for length in range(100, 4000, 100):
            inputs = torch.cat([torch.ones(length, 4), torch.ones(length, 4)], dim=1)
            outputs = model(inputs).relu()
    return outputs


@healthy()
def batches_of_random_length():
    model, draw = network("cpu"), random.Random(2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    for _ in range(60):
        hidden = model[0](torch.ones(draw.randrange(1, 2000), 8))
        hidden.sum().backward()
        optimizer.step()


@healthy()
def preloaded_data():
    data = [block() for _ in range(40)]
    training()
    return data


@healthy("training-state")
def gradual_unfreezing():
    model = nn.Sequential(*[nn.Linear(256, 256) for _ in range(12)]).requires_grad_(False)
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(36):
        model[-1 - step // 3].requires_grad_(True)
        model(torch.ones(4, 256)).sum().backward()
        optimizer.step()


@healthy("rebuilt")
def trajectory_that_is_longer_in_each_step():
    model = nn.Linear(64, 64)
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    for step in range(30):
        states = [torch.ones(512, 64)]
        for _ in range(2 + step):
            states.append(model(states[-1]))
        states[-1].sum().backward()
        optimizer.step()


@healthy()
def episodes_that_get_longer():
    model = nn.Linear(8, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    for episode in range(32):
        loss = torch.stack([model(torch.ones(8)) for _ in range(5 + episode)]).mean()
        loss.backward()
        optimizer.step()


@healthy()
def graphs_that_wait_for_their_episodes_backward():
    policy = nn.Linear(1 << 14, 1)
    optimizer = torch.optim.SGD(policy.parameters(), lr=0)
    for length in (2, 2, 2, 2, 80, 2, 2):
        scores = []
        for _ in range(length):
            scores.append(policy(torch.ones(1 << 14)))
        sum(scores).backward()
        optimizer.step()


class Unrolled(nn.Linear):
    def forward(self, state):
        states = []
        for _ in range(30):
            state = nn.functional.linear(state, self.weight).tanh()
            states.append(state)
        return state


@healthy("one-forward-pass")
def forward_pass_that_is_called_as_a_method():
    Unrolled(256, 256).forward(torch.ones(512, 256))


class Attention(nn.Linear):
    def forward(self, token, past):
        past = torch.cat([past, super().forward(token)], dim=1)
        return past.mean(dim=1, keepdim=True), past


def generate(model):
    token, past = torch.ones(64, 1, 256), torch.ones(64, 0, 256)
    for _ in range(40):
        token, past = model(token, past)


@healthy("scoped")
@torch.no_grad()
def generation_with_a_cache():
    generate(Attention(256, 256))


@healthy("decoding")
@torch.no_grad()
def decoding_beside_the_model():
    model, embed = Attention(256, 256), nn.Embedding(256, 256)
    tokens, past = torch.zeros(64, 1, dtype=torch.long), torch.ones(64, 0, 256)
    for _ in range(40):
        logits, past = model(embed(tokens), past)
        tokens = logits.argmax(-1)


@healthy()
def activation_checkpointing():
    training(lambda _, model: checkpoint(model, batch("cpu"), use_reentrant=False).sum().backward())
