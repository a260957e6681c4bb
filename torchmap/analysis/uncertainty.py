"""How much a number would move on another sample of images: the half-sample bootstrap.

A random half of the images strays from the whole as far as the whole strays from other data sets
of its size. Drawing with replacement would understate that by up to a third, since a second copy
of an image does not change the AP of a class that occurs nowhere else.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from torchmap.arrays.backend import beside, in_parallel, offsets, take, to_numpy
from torchmap.arrays.primitives import lengths
from torchmap.engine.accumulate import Copies
from torchmap.engine.averages import average
from torchmap.errors import InputError, one_of
from torchmap.results import summary
from torchmap.results.defaults import SAMPLES, SEED
from torchmap.results.evaluation import Evaluation
from torchmap.results.tables import Table
from torchmap.structures import ImageId

_DRAWN_AT_ONCE = 32


def resampled(result: Evaluation, copies: Sequence[int] | np.ndarray) -> dict[str, float]:
    """The summary if each image counted `copies[i]` times, without matching again."""
    times = np.asarray(copies)
    if (
        times.shape != (len(result.image_ids),)
        or times.dtype.kind not in "iub"
        or (times < 0).any()
    ):
        raise InputError(
            f"copies needs a whole number from 0 up for each of {len(result.image_ids)} images."
        )
    keys = list(result.scalars())
    return dict(zip(keys, _scorer(result, keys)(times)))


def bootstrap(
    result: Evaluation,
    samples: int = SAMPLES,
    *,
    level: float = 0.95,
    seed: int = SEED,
    metrics: Sequence[str] | None = None,
) -> Table:
    """An interval around each value of the summary, from random halves of the images.

    It is meant to hold the mean of that value over data sets of this size. On few images that mean
    lies above the mAP of the population.

    Args:
        samples: The number of halves.
        level: How often such an interval should hold the mean.
        metrics: Keys of `scalars()`; by default all. Leaving out the sizes saves half the time.
    """
    keys, images = _keys(result, metrics), len(result.image_ids)
    draws = _draw(_scorer(result, keys), images, samples, level, seed, result)
    values = _values(result, keys)
    low, high = interval(values, draws, images, level).clip(0, 1)
    return Table(metric=keys, value=values, low=low, high=high)


def compare(
    a: Evaluation,
    b: Evaluation,
    samples: int = SAMPLES,
    *,
    level: float = 0.95,
    seed: int = SEED,
    metrics: Sequence[str] | None = None,
    by_class: bool = False,
) -> Table:
    """The differences `b - a`, with intervals from scoring both on the same samples of images.

    A gain is real, at this level, if its interval does not hold 0. `b_wins` is the share of the
    samples in which `b` is ahead. With `by_class`, there is a row for each class's AP. The other
    arguments are those of `bootstrap`.
    """
    sides = [side.by_class if by_class else side for side in (a, b)]
    if sides[0].rules != sides[1].rules or sides[0].view != sides[1].view:
        raise InputError(
            "The two evaluations follow different rules. Score both with the same options."
        )
    _check_same_targets(*sides)
    place = {image_id: i for i, image_id in enumerate(dict.fromkeys([*a.image_ids, *b.image_ids]))}
    images = [np.array([place[i] for i in side.image_ids], np.int64) for side in sides]
    keys = None if by_class else _keys(sides[0], metrics)
    scorers = [_scorer(side, keys) for side in sides]

    def both(copies: np.ndarray) -> list[float]:
        return scorers[0](copies[images[0]]) + scorers[1](copies[images[1]])

    draws_a, draws_b = np.split(_draw(both, len(place), samples, level, seed, sides[0]), 2, axis=1)
    first, second = np.split(_undefined_as_nan(both(np.ones(len(place), np.int64))), 2)
    gains = draws_b - draws_a
    with np.errstate(invalid="ignore"):
        wins = (gains > 0).sum(0) / (~np.isnan(gains)).sum(0)
    low, high = interval(second - first, gains, len(place), level)
    rows: dict[str, Any] = {"metric": keys}
    if by_class:
        classes = sides[0].per_class().where(sides[0].target_counts > 0)
        rows = {key: classes[key] for key in ("label", "name", "targets")}
    return Table(
        rows, a=first, b=second, difference=second - first, low=low, high=high, b_wins=wins
    )


def class_aps(result: Evaluation, copies: Copies) -> np.ndarray:
    return average(result.ranking, result.rules, 1, copies).precision[:, 0].mean(0)


def _keys(result: Evaluation, metrics: Sequence[str] | None) -> list[str]:
    known = [figure.key for figure in summary.figures(result.rules, result.view.iou_type)]
    metrics = [metrics] if isinstance(metrics, str) else metrics
    return known if metrics is None else [one_of("metrics", key, known) for key in metrics]


def _values(result: Evaluation, keys: list[str]) -> np.ndarray:
    scalars = result.scalars()
    return _undefined_as_nan([scalars[key] for key in keys])


def _undefined_as_nan(values: Sequence[float] | Sequence[list[float]]) -> np.ndarray:
    array = np.array(values, np.float64)
    return np.where(array == summary.UNDEFINED, np.nan, array)


def _scorer(result: Evaluation, keys: list[str] | None) -> Callable[[np.ndarray], list[float]]:
    """A function from each image's number of copies to the value of each key, or else to the
    AP of each class that has targets."""
    ranking, rules = result.ranking, result.rules
    figures = [f for f in summary.figures(rules, result.view.iou_type) if f.key in (keys or ())]
    ranges = min(result.known_ranges, 1 + max((f.size_range for f in figures), default=0))
    image = take(ranking.outcomes.detections.image_of_row(), ranking.order)
    target_image = ranking.outcomes.targets.image_of_row()

    def score(copies: np.ndarray) -> list[float]:
        times = beside(image, copies.astype(np.int32))
        weights = Copies(take(times, image), take(times, target_image))
        if keys is None:
            return class_aps(result, weights)[result.target_counts > 0].tolist()
        scalars = result.summarize(average(ranking, rules, ranges, weights))
        return [scalars[key] for key in keys]

    return score


def _draw(
    score: Callable[[np.ndarray], list[float]],
    images: int,
    samples: int,
    level: float,
    seed: int,
    result: Evaluation,
) -> np.ndarray:
    if samples < 2 or not 0 < level < 1:
        raise InputError(
            f"The bootstrap needs samples >= 2 and 0 < level < 1; got {samples} and {level}."
        )
    device, rows = result.ranking.outcomes.device, len(result.ranking.order)
    groups = (in_parallel(score, group, device, rows) for group in _samples(images, samples, seed))
    return _undefined_as_nan([values for group in groups for values in group])


def _samples(images: int, samples: int, seed: int) -> Iterator[list[np.ndarray]]:
    rng = np.random.default_rng(seed)
    for start in range(0, samples, _DRAWN_AT_ONCE):
        count = min(_DRAWN_AT_ONCE, samples - start)
        yield [rng.permutation(images) % 2 for _ in range(count)]


def interval(values: np.ndarray, draws: np.ndarray, images: int, level: float) -> np.ndarray:
    """`(2, ...)`: the low and high ends. Halves in which a number is undefined say nothing."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        spread = np.nanstd(draws, 0, ddof=1)
    z, freedom = NormalDist().inv_cdf((1 + level) / 2), max(min(images, len(draws)) - 1, 1)
    margin = z * (1 + (z * z + 1) / (4 * freedom)) * spread  # Student's t, to first order
    return np.stack([values - margin, values + margin])


def _check_same_targets(a: Evaluation, b: Evaluation) -> None:
    def targets_by_image(result: Evaluation) -> dict[ImageId, tuple[int, int]]:
        targets = result.ranking.outcomes.targets
        label_sums = lengths(offsets(to_numpy(targets.labels))[targets.starts()])
        facts = zip(result.image_ids, targets.counts.tolist(), label_sums.tolist())
        return {image_id: (count, labels) for image_id, count, labels in facts if count}

    if differing := targets_by_image(a).items() ^ targets_by_image(b).items():
        raise InputError(
            f"A paired comparison needs the same images and targets on both sides, but image "
            f"{min((image_id for image_id, _ in differing), key=str)!r} differs."
        )
