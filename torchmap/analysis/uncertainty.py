"""How much a number would move on another sample of images: the half-sample bootstrap.

A random half of the images strays from the whole as far as the whole strays from other data sets
of its size. Drawing with replacement would understate that by up to a third, since a second copy
of an image does not change the AP of a class that occurs nowhere else.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from torchmap.analysis.estimates import Estimate, Support, check_level
from torchmap.analysis.positives import holders_of_classes, require_evaluation
from torchmap.analysis.resampling import Pool, class_aps
from torchmap.arrays.backend import offsets, to_numpy
from torchmap.arrays.primitives import bit_of, distinct, lengths
from torchmap.engine.averages import Averages
from torchmap.errors import InputError, one_of
from torchmap.results import summary
from torchmap.results.defaults import SAMPLES, SEED
from torchmap.results.evaluation import Evaluation
from torchmap.results.tables import Table
from torchmap.structures import ImageId


def resampled(result: Evaluation, copies: Sequence[int] | np.ndarray) -> dict[str, float]:
    """The summary if each image counted `copies[i]` times, without matching again."""
    require_evaluation(result)
    times = np.asarray(copies)
    if (
        times.shape != (len(result.image_ids),)
        or times.dtype.kind not in "iub"
        or (times < 0).any()
    ):
        raise InputError(
            f"copies needs a whole number from 0 up for each of {len(result.image_ids)} images."
        )
    times = times[None].astype(np.int64)
    return Pool(result).with_copies(times, result.summarize, result.known_ranges)[0]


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
    require_evaluation(result)
    check_level(level)
    keys = _keys(result, metrics)
    values, draws = _scored(result, keys, halves(len(result.image_ids), samples, seed))
    low, high = (
        Estimate.of(values, draws, support_of(result, keys), level).interval(level).clip(0, 1)
    )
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

    A gain is real, at this level, if its interval does not hold 0. `b_wins` is the same estimate
    as a confidence that `b` is better: above 0.975 just where a 95% interval lies above 0, and 0.5
    where nothing tells the two apart. With `by_class`, there is a row for each class's AP. The
    other arguments are those of `bootstrap`.
    """
    require_evaluation(a, b)
    check_level(level)
    sides = [side.by_class if by_class else side for side in (a, b)]
    if sides[0].rules != sides[1].rules or sides[0].view != sides[1].view:
        raise InputError(
            "The two evaluations follow different rules. Score both with the same options."
        )
    _check_same_targets(*sides)
    place = {image_id: i for i, image_id in enumerate(dict.fromkeys([*a.image_ids, *b.image_ids]))}
    keys, drawn = None if by_class else _keys(a, metrics), halves(len(place), samples, seed)
    (first, draws_a), (second, draws_b) = (
        _scored(side, keys, drawn[:, [place[i] for i in side.image_ids]]) for side in sides
    )
    rows: dict[str, Any]
    if keys is None:
        is_present = sides[0].target_counts > 0
        classes = sides[0].per_class().where(is_present)
        rows = {key: classes[key] for key in ("label", "name", "targets")}
        support = Support(classes["targets"], holders_of_classes(sides[0])[is_present])
    else:
        rows, support = {"metric": keys}, support_of(a, keys)
    gain = Estimate.of(second - first, draws_b - draws_a, support, level)
    low, high = gain.interval(level).clip(-1, 1)
    columns = {"difference": gain.value, "low": low, "high": high}
    return Table(rows, a=first, b=second, **columns, b_wins=gain.chance_above_zero())


def halves(images: int, samples: int, seed: int) -> np.ndarray:
    """`(samples, images)`: whether each sample holds each image."""
    if samples < 2:
        raise InputError(f"An interval needs 2 samples or more; got {samples}.")
    rng = np.random.default_rng(seed)
    return np.stack([rng.permutation(images) % 2 == 1 for _ in range(samples)])


def support_of(result: Evaluation, keys: list[str]) -> Support:
    """What each figure rests on: `map_small` only on the small targets, and so on."""
    figures = {figure.key: figure for figure in summary.figures(result.rules, result.view.iou_type)}
    targets = result.ranking.outcomes.targets.map(to_numpy)
    required = bit_of(targets.counted, slice(0, len(result.rules.range_names)))  # (ranges, G)
    frequencies, image = result.options.class_frequencies, targets.image_of_row()

    def images_of(figure: summary.Figure) -> np.ndarray:
        counts = required[figure.size_range]
        if figure.frequency is not None:
            labels = [label for label, kind in frequencies.items() if kind == figure.frequency]
            counts = counts & np.isin(targets.labels, labels)
        return image[counts]

    images = [images_of(figures[key]) for key in keys]
    return Support(np.array(list(map(len, images))), np.array([len(distinct(i)) for i in images]))


def _keys(result: Evaluation, metrics: Sequence[str] | None) -> list[str]:
    known = [figure.key for figure in summary.figures(result.rules, result.view.iou_type)]
    metrics = [metrics] if isinstance(metrics, str) else metrics
    return known if metrics is None else [one_of("metrics", key, known) for key in metrics]


def _scored(
    result: Evaluation, keys: list[str] | None, drawn: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The result's values and each sample's: those of the keys, or else each class's AP."""
    known = summary.figures(result.rules, result.view.iou_type)
    figures = [figure for figure in known if figure.key in (keys or ())]
    ranges = min(result.known_ranges, 1 + max((f.size_range for f in figures), default=0))

    def read(averages: Averages) -> np.ndarray:
        if keys is None:
            return class_aps(result, averages)
        values = np.array(list(map(result.summarize(averages).get, keys)), np.float64)
        return np.where(values == summary.UNDEFINED, np.nan, values)

    return read(result.averages), np.stack(Pool(result).with_copies(drawn, read, ranges))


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
