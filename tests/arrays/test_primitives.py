"""Each primitive against a plain loop."""

from functools import reduce
from itertools import accumulate
from operator import or_

import numpy as np
import pytest

from torchmap.arrays import backend, primitives

pytestmark = pytest.mark.parametrize("seed", range(6))


def random_runs(seed):
    """Run lengths with empty runs among them, and each row's run. Seed 0 has no rows."""
    counts = (np.random.default_rng(seed).integers(-3, 4 * seed + 1, 9).clip(0)).tolist()
    return counts, [run for run, count in enumerate(counts) for _ in range(count)]


def test_argsort_is_stable_for_keys_of_any_width(seed, array):
    rng = np.random.default_rng(seed)
    keys = [rng.integers(-2, 3, 50) << shift for shift in rng.choice([0, 30, 59], 3)]
    scores = rng.choice([-np.inf, -1.5, -0.0, 0.0, 0.25, np.inf], 50)
    by_score = primitives.descending(array(scores, ("float32", "float64")[seed % 2]))
    expected = sorted(range(50), key=lambda row: (*(key[row] for key in keys), -scores[row]))
    assert backend.argsort(*map(array, keys), by_score).tolist() == expected


def test_runs(seed, array):
    counts, run = random_runs(seed)
    starts = backend.offsets(array(counts))
    assert starts.tolist() == [0, *accumulate(counts)]
    assert primitives.lengths(starts).tolist() == counts
    assert primitives.run_of_row(starts, len(run)).tolist() == run
    assert backend.rank_within(array(run)).tolist() == [j for n in counts for j in range(n)]
    assert backend.count_by(array(run), 9).tolist() == counts
    values = array(np.arange(len(run)) / 4096, "float64")
    sums = [sum(row / 4096 for row, own in enumerate(run) if own == r) for r in range(9)]
    assert primitives.sum_runs(values, starts).tolist() == sums


def test_expanding_in_blocks(seed, array, monkeypatch):
    monkeypatch.setattr(primitives, "block_size", lambda device: 5)
    counts, _ = random_runs(seed)
    first = [10 * run for run in range(9)]
    pairs = [
        (block.start + run, row)
        for block, runs, rows in primitives.expand_in_blocks(array(first), array(counts))
        for run, row in zip(runs.tolist(), rows.tolist())
    ]
    assert pairs == [(run, first[run] + j) for run in range(9) for j in range(counts[run])]


def test_scans_stay_within_their_run(seed, array):
    counts, run = random_runs(seed + 1)
    rng, rows = np.random.default_rng(seed), range(len(run))
    bits, fractions = rng.integers(0, 64, len(run)).tolist(), rng.integers(0, 8, len(run)) / 7
    earlier = [reduce(or_, (bits[j] for j in range(i) if run[j] == run[i]), 0) for i in rows]
    assert primitives.PrefixOr(array(run))(array(bits)).tolist() == earlier
    later = [[fractions[j] for j in rows[i + 1 :] if run[j] == run[i]] for i in rows]
    found = primitives.peaks(array(fractions, "float64"), backend.offsets(array(counts)))
    assert found.tolist() == [i for i in rows if fractions[i] > max(later[i], default=-1)]
    values = rng.integers(-(2**60), 2**60, 3000 * seed)
    assert backend.running_max(array(values)).tolist() == list(accumulate(values.tolist(), max))


def test_sets(seed, array):
    rng = np.random.default_rng(seed)
    values, keys = np.sort(rng.integers(0, 12, 30)), rng.integers(-2, 14, seed)
    assert primitives.distinct(array(values[::-1])).tolist() == sorted(set(values))
    assert primitives.is_among(array(values), array(keys)).tolist() == [v in keys for v in values]


@pytest.mark.parametrize("step", [1e-3, 1e-12, 1e-300, 1e300])
def test_doubles_sort_exactly_whether_or_not_float32_tells_them_apart(step, seed):
    rng = np.random.default_rng(seed)
    group, steps = rng.integers(0, 5, 300), rng.integers(-9, 9, 300) * step
    for values in (steps + 0.0, steps + 0.5):
        assert np.array_equal(backend.argsort(group, values), np.lexsort([values, group]))
