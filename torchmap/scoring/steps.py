"""From a batch to its outcomes, in one process or on several ranks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import product, starmap
from operator import add
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from torchmap.arrays.backend import Array, Device, to_numpy, workplace
from torchmap.engine.ancestors import with_ancestors
from torchmap.engine.cells import number_classes
from torchmap.engine.matching import match_all
from torchmap.engine.roles import View
from torchmap.errors import InputError, Warner
from torchmap.inputs.checks import checked
from torchmap.inputs.joining import join_batches
from torchmap.options import Options
from torchmap.protocols import COCO
from torchmap.results.scored import Scored
from torchmap.scoring.by_class import class_results, joined, label_sample, split_by_class
from torchmap.scoring.diagnosis import are_normalized, diagnose
from torchmap.scoring.identity import Chosen, Records, choose_images
from torchmap.scoring.labels import (
    LabelPairs,
    Numbering,
    judge_labels,
    labels_on_targets,
    may_be_shifted,
)
from torchmap.scoring.signs import Signs
from torchmap.structures import Batch, Detections, ImageId, Outcomes

if TYPE_CHECKING:  # one process needs no torch
    from torchmap.scoring.ranks import Ranks

_Result = TypeVar("_Result")
_FEW_DETECTIONS = 1 << 15  # on a rank; for more, sharing the classes out repays its collectives


class Contents(NamedTuple):
    """One process's rows, ready for the engine; their images' ids; and each update's size."""

    batch: Batch
    ids: list[ImageId]
    batch_sizes: Sequence[int] = ()


@dataclass(frozen=True)
class _Share:
    """What one rank has worked out about its own images."""

    options: Options
    records: Records
    signs: Signs
    pooled_labels: Array | None
    label_sample: Array
    outcomes: dict[View, Outcomes]  # empty if they are too many to send to everyone
    batch: Batch | None


def score(
    contents: Callable[[], Contents],
    options: Options,
    warn_once: Warner,
    ranks: Ranks | None = None,
) -> Scored:
    """Score this process's contents, with those of all other `ranks` if they are given."""
    own: dict[View, Outcomes] = {}
    kept: list[Batch] = []
    gather = _alone if ranks is None else ranks.gather
    shares = gather(lambda: _match_locally(contents(), options, ranks, own, kept))
    if any(share.options != shares[0].options for share in shares):
        raise InputError("The ranks created their metrics with different options. Use the same.")
    signs = reduce(add, (share.signs for share in shares))
    normalized = are_normalized(signs, options.rules)

    def predictions(records: np.ndarray) -> dict[int, Detections]:
        assert ranks is not None
        first = sum(len(share.records.ids) for share in shares[: ranks.number])
        mine = records[(records >= first) & (records < first + len(kept[0]))] - first
        parts = gather(lambda: kept[0].detections.of_images(mine))
        each = (part.of_images(slice(i, i + 1)) for part in parts for i in range(len(part.counts)))
        return dict(zip(records.tolist(), each))

    images = choose_images([share.records for share in shares], predictions)
    notes = {"repeats": _describe_repeats(images, ranks)} | diagnose(signs, options)
    if may_be_shifted(signs) and not options.micro:
        pairs = LabelPairs.joined(gather(lambda: labels_on_targets(kept[0], options)))
        notes["labels"] = judge_labels(
            pairs, Numbering(signs.target_labels, list(options.class_names))
        )
    for topic, note in notes.items():
        if note:
            warn_once(topic, note)

    parts = [share.outcomes for share in shares]
    if ranks is not None and not all(parts):
        parts = ranks.exchange(split_by_class(own, [share.label_sample for share in shares]))
    device = (
        next(iter(own.values())).device
        if ranks is None
        else workplace(ranks.device, signs.counts["detections"])
    )
    records = np.arange(sum(len(share.records.ids) for share in shares))
    order = None if np.array_equal(images.records, records) else images.records
    outcomes = {}
    for view in own:
        whole = Outcomes.concat([part[view] for part in parts])
        whole = whole if ranks is None else whole.for_engine(device)
        outcomes[view] = whole if order is None else whole.of_images(order)

    batches = [share.batch for share in shares if share.batch is not None]
    labels = [to_numpy(s.pooled_labels) for s in shares if s.pooled_labels is not None]
    scored = Scored(
        options,
        outcomes,
        images.ids if images.has_ids else list(range(len(images.ids))),
        images.has_ids,
        partial(_arranged, batches, options, order, device)
        if len(batches) == len(shares)
        else None,
        sizes_known=not (normalized and set(options.rules.area_ranges) <= set(COCO.area_ranges)),
        listed_classes=np.unique(np.concatenate(labels)).tolist() if labels else (),
        normalized=normalized,
        notes=tuple(filter(None, notes.values())),
    )
    if ranks is None or all(share.outcomes for share in shares):
        return scored
    results = joined(ranks.gather(partial(class_results, scored)))
    return replace(scored, outcomes={}, class_results=results)


def _alone(work: Callable[[], _Result]) -> list[_Result]:
    return [work()]


def _match_locally(
    contents: Contents,
    options: Options,
    ranks: Ranks | None,
    outcomes: dict[View, Outcomes],
    kept: list[Batch],
) -> _Share:
    """Fill in `outcomes`, and return what the other ranks need to know."""
    batch, ids, batch_sizes = contents
    batch, unranked = checked(batch, ids, options)
    kept.append(batch := with_ancestors(batch, options))
    poolings = [options.micro, *([False] if options.micro and options.class_metrics else [])]
    for view in starmap(View, product(options.iou_types, poolings)):
        outcomes[view] = match_all(batch, view, options.only(view.iou_type))
    sent, in_full = outcomes, ranks is None or ranks.gather_inputs
    if ranks is not None and not in_full:
        sent = {view: replace(own, pairs=None) for view, own in outcomes.items()}
        if ranks.summary_only and len(batch.detections) > _FEW_DETECTIONS:
            sent = {}
    labels = [batch.detections.labels, batch.targets.labels]
    positions = None if ranks is None else ranks.positions
    return _Share(
        options=replace(options, class_names={}, warn_on_many_detections=True, stated=None),
        records=Records.of(batch, ids, batch_sizes, positions, ranks is not None),
        signs=Signs.of(batch, ids, unranked, outcomes, options),
        pooled_labels=number_classes(labels)[0] if options.micro else None,
        label_sample=label_sample(batch) if ranks and ranks.summary_only else None,
        outcomes=sent,
        batch=batch if in_full else None,
    )


def _describe_repeats(images: Chosen, ranks: Ranks | None) -> str | None:
    if images.recounted:
        return (
            f"{images.recounted:,} images came again with the same image_id and targets but other "
            "predictions, and count again. If a new epoch has begun, call reset() before it."
        )
    size = ranks.dataset_size if ranks and ranks.positions is None else None
    if size is not None and len(images.ids) > size and not images.has_ids:
        return (
            f"The ranks scored {len(images.ids):,} images, but the data set has {size:,}, so some "
            "are repeats, and the sampler does not tell which. Give each target a unique "
            "'image_id', so that every image counts once."
        )
    return None


def _arranged(
    batches: list[Batch], options: Options, order: np.ndarray | None, device: Device
) -> Batch:
    batch = join_batches(batches, options.box_format).for_engine(device)
    return batch if order is None else batch.of_images(order)
