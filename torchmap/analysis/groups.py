"""mAP for groups of images, and whether a group is really harder than the rest."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from torchmap.analysis.images import subset
from torchmap.analysis.uncertainty import bootstrap, class_aps, interval
from torchmap.arrays.backend import beside, take
from torchmap.engine.accumulate import Copies
from torchmap.errors import InputError
from torchmap.results.defaults import SAMPLES, SEED
from torchmap.results.evaluation import Evaluation
from torchmap.results.tables import Table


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
    than others. `expected` is the mAP of random images that hold the group's classes, each with as
    many targets. A group differs from the whole if `gap_low` to `gap_high` does not hold 0.

    Args:
        groups: A dict from each name to its image ids, or from each image id to its group's name.
            Or a field of the images of a COCO file, such as "weather".
        samples: For the intervals, as in `bootstrap`.
    """
    rows = []
    for name, image_ids in _members(result, groups).items():
        part = subset(result, image_ids)
        (own,) = bootstrap(part, samples, level=level, seed=seed, metrics=["map"]).records()
        inside = part
        targets = dict(zip(inside.labels.tolist(), inside.target_counts.tolist()))
        counts = np.array([targets.get(label, 0) for label in result.labels.tolist()], np.int64)
        expected, strays = _by_chance(result, counts, samples, seed)
        gap = own["value"] - expected
        ends = interval(np.array(gap), strays, len(part.image_ids), level)
        sizes = len(part.image_ids), int(counts.sum())
        rows.append(
            (str(name), *sizes, own["value"], own["low"], own["high"], expected, gap, *ends)
        )
    keys = "images", "targets", "map", "low", "high", "expected", "gap", "gap_low", "gap_high"
    names, *columns = zip(*rows)
    return Table(slice=list(names), **dict(zip(keys, map(np.array, columns))))


def _members(result: Evaluation, groups: Mapping[Any, Any] | str) -> Mapping[Any, Iterable[Any]]:
    if isinstance(groups, str):
        fields = result.image_fields() if result.image_fields else {}
        if groups not in fields:
            raise InputError(
                f"The images have no field {groups!r}, only {sorted(fields)}. Fields come from a "
                "COCO file; otherwise pass a dict from each group's name to its image ids."
            )
        groups = {image_id: fields[groups].get(image_id) for image_id in result.image_ids}
    if not groups:
        raise InputError("There are no groups.")
    if all(isinstance(ids, Iterable) and not isinstance(ids, str) for ids in groups.values()):
        return groups
    members: dict[str, list[Any]] = {}
    for image_id, name in groups.items():
        members.setdefault(str(name), []).append(image_id)
    return dict(sorted(members.items()))


def _by_chance(
    result: Evaluation, targets: np.ndarray, samples: int, seed: int
) -> tuple[float, np.ndarray]:
    """The mean mAP of random groups with these targets in each class, and how far each strays."""
    ranking, rng, aps = result.ranking, np.random.default_rng(seed), []
    outcomes, classes = ranking.outcomes, take(ranking.class_of_row, ranking.order)
    share = beside(classes, targets / np.maximum(result.target_counts, 1))
    sides = [
        (take(outcomes.detections.image_of_row(), ranking.order), take(share, classes)),
        (outcomes.targets.image_of_row(), take(share, ranking.target_class)),
    ]
    for _ in range(samples):
        lots = beside(classes, rng.random(len(result.image_ids)))
        copies = Copies(*((take(lots, image) < own_share) * 1 for image, own_share in sides))
        aps.append(class_aps(result, copies)[targets > 0])
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        usual = np.nanmean(aps, 0)
        return float(np.nanmean(usual)), np.nanmean(aps - usual, 1)
