"""mAP for groups of images, and whether a group is really harder than the rest."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from torchmap.analysis.estimates import Estimate, check_level, spread_of
from torchmap.analysis.images import subset
from torchmap.analysis.lookalikes import Lookalikes
from torchmap.analysis.positives import holders_of_classes, ratio, require_evaluation
from torchmap.analysis.resampling import Pool, class_aps, on_host
from torchmap.analysis.uncertainty import halves, support_of
from torchmap.arrays.backend import CPU, in_parallel
from torchmap.errors import InputError
from torchmap.results.defaults import SAMPLES, SEED
from torchmap.results.evaluation import Evaluation
from torchmap.results.tables import Table

_DIGITS = 12  # of a gap. Beyond them, two means of the same APs may differ.


def slices(
    result: Evaluation,
    groups: Mapping[Any, Any] | str,
    samples: int = SAMPLES,
    *,
    level: float = 0.95,
    seed: int = SEED,
) -> Table:
    """Each group's mAP with its interval, and its `gap` to what is `expected` of such a group.

    Compare groups by `gap`, not by `map`: mAP on few images runs high, and some classes are easier
    than others. `expected` is the mAP of as many random images, of which as many hold each of the
    group's classes. A group differs from the whole if `gap_low` to `gap_high` does not hold 0.

    Args:
        groups: A dict from each name to its image ids, or from each image id to its group's name.
            Or a field of the images of a COCO file, such as "weather".
        samples: For the intervals, as in `bootstrap`.
    """
    require_evaluation(result)
    check_level(level)
    result = on_host(result)
    members, lookalikes = _members(result, groups), Lookalikes(result, seed)

    def row(name: Any) -> dict[str, Any]:
        part = subset(result, members[name])
        sizes = {"images": len(part.image_ids), "targets": part.target_counts.sum()}
        return sizes | _judged(part, lookalikes, samples, level, seed)

    rows = in_parallel(row, list(members), CPU)
    columns = {key: np.array([row[key] for row in rows]) for key in rows[0]}
    return Table(slice=list(map(str, members)), **columns)


def _judged(
    part: Evaluation, lookalikes: Lookalikes, samples: int, level: float, seed: int
) -> dict[str, float]:
    """The columns from `map` to `gap_high`."""
    keys = "map", "low", "high", "expected", "gap", "gap_low", "gap_high"
    images, present = len(part.image_ids), part.target_counts > 0
    drawn = halves(images, samples, seed)
    if not present.any():
        return dict.fromkeys(keys, math.nan)
    value, aps = np.array([part.scalars()["map"]]), class_aps(part, part.averages)
    read = partial(class_aps, part)
    in_halves = np.stack(Pool(part).with_copies(drawn, read))  # (samples, classes)
    estimate = Estimate.of(value, _mean(in_halves, 1), support_of(part, ["map"]), level)
    low, high = estimate.interval(level).clip(0, 1)

    labels, holders = part.labels[present], holders_of_classes(part)[present]
    draws = samples // 2 + 1  # each is as large as two halves
    by_chance = lookalikes.class_aps(labels, holders, images, draws)  # (draws, classes)
    expected = by_chance.mean(0)

    # Chance strays further than the lookalikes if an image is hard for all its classes at once.
    # The halves show that. They stray too far in a class of which the group holds a large share.
    shrinkage = np.sqrt(1 - holders / lookalikes.holders_of(labels))
    gaps_in_halves = aps - expected + shrinkage * (in_halves - _mean(in_halves, 0))
    error = np.fmax(spread_of(_mean(by_chance, 1)), spread_of(_mean(gaps_in_halves, 1)))
    error *= math.sqrt(1 + 1 / draws)  # `expected` is itself a mean of the draws
    gap = Estimate((value - expected.mean()).round(_DIGITS), error, np.array([draws - 1]))
    columns = value, low, high, expected.mean(), gap.value, *gap.interval(level).clip(-1, 1)
    return {key: column.item() for key, column in zip(keys, columns)}


def _mean(aps: np.ndarray, axis: int) -> np.ndarray:
    """Of those that are defined, keeping the axis."""
    return ratio(np.nansum(aps, axis, keepdims=True), (~np.isnan(aps)).sum(axis, keepdims=True))


def _members(result: Evaluation, groups: Mapping[Any, Any] | str) -> Mapping[Any, Iterable[Any]]:
    if isinstance(groups, str):
        fields = result.image_fields() if result.image_fields else {}
        if groups not in fields:
            raise InputError(
                f"The images have no field {groups!r}, only {sorted(fields)}. Fields come from a "
                "COCO file; otherwise pass a dict from each group's name to its image ids."
            )
        groups = {image_id: fields[groups].get(image_id) for image_id in result.image_ids}
    if not isinstance(groups, Mapping):
        raise InputError(
            "groups must be a dict from each name to its image ids, a dict from each image id to "
            f"a name, or a field of the images; got a {type(groups).__name__}."
        )
    if not groups:
        raise InputError("There are no groups.")
    if all(isinstance(ids, Iterable) and not isinstance(ids, str) for ids in groups.values()):
        return groups
    members: dict[str, list[Any]] = {}
    for image_id, name in groups.items():
        members.setdefault(str(name), []).append(image_id)
    return dict(sorted(members.items()))
