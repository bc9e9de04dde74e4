import random

import pytest

from tensorblame.analysis.growth.trend import find_trend


def trend_of(values):
    return find_trend(range(1, len(values) + 1), values)


@pytest.mark.parametrize(
    ("values", "per_step"),
    [
        ([100 * step for step in range(10)], 100),
        ([0] + [10**9 + 100 * step for step in range(40)], 100),
        ([0, 5, 9] + [9] * 200 + [9 + 100 * step for step in range(20)], 100),
        ([1000 * (step // 10) for step in range(75)], 100),
        ([100 * step + 500 * (step % 4) for step in range(201)], 100),
    ],
    ids=["straight", "after a jump", "late", "stairs", "under a sawtooth"],
)
def test_growth(values, per_step):
    assert trend_of(values).per_step == pytest.approx(per_step, rel=0.1)


@pytest.mark.parametrize(
    "values",
    [
        [7] * 50,
        [0, 1, 2, 3],
        [min(step, 40) for step in range(50)],
        [step % 20 for step in range(60)],
        [0] * 45 + [1000] * 5,
        [int(10**6 * (1 - 0.85**step)) for step in range(50)],
    ],
    ids=["flat", "short", "plateau", "sawtooth", "jump", "levelling off"],
)
def test_no_growth(values):
    assert trend_of(values) is None


def test_noise_is_never_growth():
    generator = random.Random(1)
    series = ([generator.randrange(1000) for _ in range(40)] for _ in range(2000))
    assert not any(map(trend_of, series))
