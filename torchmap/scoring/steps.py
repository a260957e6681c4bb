"""From a batch to its evaluation, in one process or on several ranks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial, reduce
from itertools import product, starmap
from operator import add
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from torchmap.arrays.backend import Device, to_numpy, workplace
from torchmap.engine.ancestors import with_ancestors
from torchmap.engine.cells import number_classes
from torchmap.engine.matching import match_all
from torchmap.engine.roles import View
from torchmap.errors import InputError, Warner
from torchmap.inputs.checks import Tally, checked
from torchmap.inputs.sides import join_batches, with_alike_boxes
from torchmap.options import Options
from torchmap.results.evaluation import Evaluation
from torchmap.scoring import by_class
from torchmap.scoring.diagnosis import are_normalized, diagnose
from torchmap.scoring.identity import Chosen, Records, choose_images
from torchmap.scoring.labels import LabelPairs, Numbering, judge_labels, labels_on_targets
from torchmap.scoring.signs import Signs
from torchmap.structures import Batch, Detections, ImageId, Outcomes

if TYPE_CHECKING:  # one process needs no torch
    from torchmap.scoring.ranks import Ranks


class Contents(NamedTuple):
    """One process's rows, ready for the engine; their images' ids; and each update's size."""

    batch: Batch
    ids: list[ImageId]
    update_sizes: Sequence[int] = ()


class _Matched(NamedTuple):
    contents: Contents
    unranked: Tally
    outcomes: dict[View, Outcomes]


@dataclass(frozen=True)
class _Share:
    """What one rank tells the others about its images."""

    options: Options
    records: Records
    signs: Signs
    labels: list[int]  # those that occur, where they are asked for
    label_sample: np.ndarray | None
    outcomes: dict[View, Outcomes] | None  # None if they are too many to send to everyone
    batch: Batch | None


def score(
    contents: Callable[[], Contents],
    options: Options,
    warn_once: Warner,
    ranks: Ranks | None = None,
    categories: Sequence[int] = (),
    is_part: bool = False,
    judges_labels: bool = True,
) -> Evaluation:
    """Score this process's contents, with those of all other `ranks` if they are given.

    Args:
        categories: The labels of the classes that the ground truth's file lists.
        is_part: Whether these images are only a part of the data, such as one batch.
        judges_labels: False if the caller has looked at the labels of all the data already.
    """
    gather = _alone if ranks is None else ranks.gather

    # 1. Each rank matches its own images. An error there reaches all ranks.
    local = cache(lambda: _match(contents(), options))
    shares = gather(lambda: _share(local(), options, ranks, lists_labels=bool(categories)))
    if any(share.options != shares[0].options for share in shares):
        raise InputError("The ranks created their metrics with different options. Use the same.")
    batch, signs = local().contents.batch, reduce(add, (share.signs for share in shares))
    labels = sorted({label for share in shares for label in share.labels})

    # 2. All decide alike which images count, and what looks like a mistake.
    records = [share.records for share in shares]
    images = choose_images(records, partial(_predictions_of, batch, records, ranks))
    normalized = are_normalized(signs, options.rules)
    notes = {"repeats": _describe_repeats(images, ranks)} | diagnose(signs, options, is_part)
    numbering = Numbering.of(signs, labels, categories, options)
    if numbering.is_in_doubt and judges_labels and not is_part:
        pairs = LabelPairs.joined(gather(partial(labels_on_targets, batch, options)))
        notes["labels"] = judge_labels(pairs, numbering)
    for topic, note in notes.items():
        if note:
            warn_once(topic, note)

    # 3. The outcomes come together: all of them on every rank, or else each class on one.
    parts = [share.outcomes for share in shares if share.outcomes is not None]
    is_by_class = len(parts) < len(shares)
    if ranks is not None and is_by_class:
        parts = by_class.exchange(local().outcomes, [s.label_sample for s in shares], ranks)
    device = batch.device if ranks is None else workplace(ranks.device, signs.counts["detections"])
    in_order = np.array_equal(images.records, np.arange(sum(len(each.ids) for each in records)))
    order, outcomes = None if in_order else images.records, {}
    for view in local().outcomes:
        whole = Outcomes.concat([part[view] for part in parts])
        whole = whole if ranks is None else whole.for_engine(device)
        outcomes[view] = whole if order is None else whole.of_images(order)

    # 4. They are ranked, accumulated into curves, and averaged.
    batches = [share.batch for share in shares if share.batch is not None]
    result = Evaluation(
        options,
        {},
        images.ids if images.has_ids else list(range(len(images.ids))),
        images.has_ids,
        partial(_arranged, batches, options, order, device) if batches else None,
        normalized,
        listed_classes=sorted({*categories, *(labels if options.micro else ())}),
        notes=tuple(filter(None, notes.values())),
    )
    local.cache_clear()
    del shares, parts, whole  # these, too, hold the outcomes in their first order
    if ranks is not None and is_by_class:
        return by_class.measured_apart(result, outcomes, ranks)
    return result.measured_from(outcomes)


def _alone[Result](work: Callable[[], Result]) -> list[Result]:
    return [work()]


def _match(contents: Contents, options: Options) -> _Matched:
    batch, unranked = checked(contents.batch, contents.ids, options)
    batch = with_ancestors(batch, options)
    poolings = [options.micro, *([False] if options.micro and options.class_metrics else [])]
    views = starmap(View, product(options.iou_types, poolings))
    outcomes = {view: match_all(batch, view, options.only(view.iou_type)) for view in views}
    return _Matched(contents._replace(batch=batch), unranked, outcomes)


def _share(matched: _Matched, options: Options, ranks: Ranks | None, lists_labels: bool) -> _Share:
    (batch, ids, update_sizes), unranked, outcomes = matched
    in_full = ranks is None or ranks.gather_inputs
    sent: dict[View, Outcomes] | None = outcomes
    if ranks is not None and not in_full:
        sent = {view: replace(each, pairs=None) for view, each in outcomes.items()}
        if ranks.summary_only and len(batch.detections) > by_class.FEW_DETECTIONS:
            sent = None
    labels = []
    if options.micro or lists_labels:
        sides = [batch.detections.labels, *[batch.targets.labels] * options.micro]
        labels = to_numpy(number_classes(sides)[0]).tolist()
    return _Share(
        replace(options, class_names={}, warn_on_many_detections=True, stated={}),
        Records.of(batch, ids, update_sizes, ranks.positions if ranks else None, ranks is not None),
        Signs.of(batch, ids, unranked, outcomes, options),
        labels,
        by_class.label_sample(batch) if ranks and ranks.summary_only else None,
        sent,
        batch if in_full else None,
    )


def _predictions_of(
    batch: Batch, records: Sequence[Records], ranks: Ranks | None, wanted: np.ndarray
) -> dict[int, Detections]:
    """The detections of some records, from the ranks that hold them."""
    assert ranks is not None  # one process has no padding
    places = wanted - sum(len(earlier.ids) for earlier in records[: ranks.number])
    here = places[(places >= 0) & (places < len(batch))]
    parts = ranks.gather(partial(batch.detections.of_images, here))
    return dict(zip(wanted.tolist(), (image for part in parts for image in part.by_image())))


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
    batch = with_alike_boxes(join_batches(batches, options.box_format), options.box_format)
    batch = batch.for_engine(device)
    return batch if order is None else batch.of_images(order)
