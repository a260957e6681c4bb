"""From inputs to an `Evaluation`, in one process or on several ranks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch

from torchmap import identity
from torchmap.backend import CPU, preferred
from torchmap.checks import Scale, checked, sizes_are_known, warn_of_malformed
from torchmap.distributed import gather
from torchmap.engine.matching import match_all
from torchmap.engine.roles import View
from torchmap.errors import InputError, warn
from torchmap.evaluation import Evaluation
from torchmap.inputs import Images, join_batches
from torchmap.io.annotations import Annotations
from torchmap.options import Options, parse_options
from torchmap.state import State
from torchmap.structures import Batch, ImageId, Outcomes

_PADDING_REMEDY = "Give each target a unique 'image_id', so that every image counts once."


def evaluate(
    preds: Images | Annotations,
    target: Images | Annotations,
    *,
    device: torch.device | str | None = None,
    **options: Any,
) -> Evaluation:
    """Score predictions against targets, in this process alone.

    Args:
        preds: One dict for each image, a padded batch, or what a `torchmap.io` reader returned.
        target: The same for the ground truth.
        device: Where to work. By default tensors stay where they are, and files go to the CPU.
        options: Those of `MeanAveragePrecision`.
    """
    parsed = parse_options(**options)
    place = None if device is None else torch.device(device)
    if isinstance(preds, Annotations) and isinstance(target, Annotations):
        from torchmap.io.scoring import score_files

        return score_files(preds, target, parsed, place or CPU)
    if isinstance(preds, Annotations) or isinstance(target, Annotations):
        raise InputError("Pass what the readers return for both preds and target, or for neither.")
    state = State(parsed)
    state.update(preds, target)
    if place is not None:
        state.move_to(place)
    return score(state)


@dataclass(frozen=True)
class Ranks:
    """How this process takes part in a distributed evaluation.

    Attributes:
        gather_inputs: Whether to send the inputs too, for the analyses that need them.
        positions: Where this rank's images stand in the data set, if that is known.
        dataset_size: The number of images in the data set, if that is known.
    """

    group: Any
    device: torch.device
    gather_inputs: bool = False
    positions: Sequence[int] | None = None
    dataset_size: int | None = None


@dataclass(frozen=True)
class _Share:
    """What one rank has worked out about its own images."""

    options: Options
    ids: list[ImageId]
    positions: np.ndarray | None
    hashes: np.ndarray | None
    scale: Scale
    outcomes: dict[View, Outcomes]
    batch: Batch | None


def score(state: State, ranks: Ranks | None = None) -> Evaluation:
    """Evaluate the state, with that of all other `ranks` if they are given."""
    options = state.options
    if ranks is None:
        shares, device = [_match_locally(state, None)], state.device or CPU
    else:
        device, sender = state.device or ranks.device, preferred(ranks.device, state.device)
        shares = gather(partial(_match_locally, state, ranks), ranks.group, sender)
    if any(share.options != shares[0].options for share in shares):
        raise InputError("The ranks created their metrics with different options. Use the same.")
    sized = sizes_are_known([share.scale for share in shares], options.rules)

    ids = list(chain.from_iterable(share.ids for share in shares))
    hashes = [share.hashes for share in shares if share.hashes is not None]
    order = identity.arrange(ids, np.concatenate(hashes) if hashes else None, _positions(shares))
    in_order = len(order) == len(ids) and bool((np.diff(order) > 0).all())
    if not in_order:
        ids = [ids[record] for record in order.tolist()]
    if ranks is not None and any(share.positions is None for share in shares):
        _warn_of_repeats(ids, hashes, ranks.dataset_size)

    outcomes = {}
    for view in shares[0].outcomes:
        joined = Outcomes.concat([share.outcomes[view] for share in shares])
        joined = joined if ranks is None else joined.for_engine(device)
        outcomes[view] = joined if in_order else joined.of_images(order)
    warn_of_malformed(list(outcomes.values()), ids)
    batches = [share.batch for share in shares if share.batch is not None]
    inputs: Callable[[], Batch] | None = None
    if len(batches) == len(shares):
        inputs = partial(_arranged, batches, options, None if in_order else order, device)
    has_ids = identity.identify(ids)
    return Evaluation(
        options, outcomes, ids if has_ids else list(range(len(ids))), has_ids, inputs, sized
    )


def _match_locally(state: State, ranks: Ranks | None) -> _Share:
    options = state.options
    batch, ids = state.contents()
    batch = checked(batch, ids, options)
    poolings = [options.micro, *([False] if options.micro and options.class_metrics else [])]
    views = [View(iou_type, pooled) for iou_type in options.iou_types for pooled in poolings]
    compares = ranks is not None or identity.has_repeats(ids)
    positions = None if ranks is None else ranks.positions
    outcomes = {view: match_all(batch, view, options.only(view.iou_type)) for view in views}
    in_full = ranks is None or ranks.gather_inputs
    return _Share(
        options=replace(options, class_names={}),
        ids=ids,
        positions=None if positions is None else np.array(positions, np.int64),
        hashes=identity.fingerprints(batch.targets) if compares else None,
        scale=Scale.of(batch),
        outcomes=outcomes if in_full else {v: replace(o, pairs=None) for v, o in outcomes.items()},
        batch=batch if in_full else None,
    )


def _positions(shares: Sequence[_Share]) -> np.ndarray:
    """Where each record stands in the data set. Unless all ranks know, they are interleaved."""
    known = [share.positions for share in shares if share.positions is not None]
    if len(known) == len(shares):
        return np.concatenate(known)
    return np.concatenate([np.arange(len(share.ids)) for share in shares])


def _warn_of_repeats(
    ids: list[ImageId], hashes: list[np.ndarray], dataset_size: int | None
) -> None:
    if identity.identify(ids):
        return
    if dataset_size is not None and len(ids) > dataset_size:
        warn(
            f"The ranks scored {len(ids):,} images, but the data set has {dataset_size:,}, so some "
            f"are repeats, and the sampler does not tell which. {_PADDING_REMEDY}"
        )
    elif (
        dataset_size is None and len(ids) == sum(map(len, hashes)) and identity.looks_padded(hashes)
    ):
        warn(
            "The last images have the same targets as the first, which looks like the padding of "
            f"a DistributedSampler. They are counted twice. {_PADDING_REMEDY}"
        )


def _arranged(
    batches: list[Batch], options: Options, order: np.ndarray | None, device: torch.device
) -> Batch:
    batch = join_batches(batches, options.box_format).for_engine(device)
    return batch if order is None else batch.of_images(order)
