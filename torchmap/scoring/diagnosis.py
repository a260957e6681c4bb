"""Name the mistakes that leave a valid number which is probably not the one that was meant.

A diagnosis warns or refuses, and never changes a row. Each needs decisive evidence from all the
data, so that healthy data and untrained models raise nothing.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from torchmap.errors import InputError
from torchmap.options import Options
from torchmap.protocols import Protocol
from torchmap.scoring.signs import Signs

CONVINCING = 10  # objects; fewer prove nothing
_TURNS = np.array([0.25, 0.5, 0.75, 1, 2]) * math.pi  # where conventions in radians wrap around


def are_normalized(signs: Signs, rules: Protocol) -> bool:
    """Whether the targets are fractions of the image. Raises if they cannot be scored so."""
    detections, targets = signs.predicted_scale, signs.target_scale
    if not targets.is_normalized:
        return False
    # Of boxes that stray in all directions, a quarter to a half lie where pixels do.
    if detections.pixels > 3 * (detections.fractions + detections.either):
        if not targets.fractions:
            return False
        raise InputError(
            "The target coordinates lie within 0..1, but the predictions are in pixels. Multiply "
            "the targets by the image size (for files, pass `images` or `image_size`); "
            "torchmap.adapters does that for common layouts."
        )
    if rules.inclusive_pixels and (targets.fractions or detections.fractions):
        raise InputError(
            f"The target boxes lie within 0..1, but {rules.name} rules add one pixel to each side. "
            "Multiply the boxes by the image size (for files, pass `images` or `image_size`)."
        )
    return not rules.inclusive_pixels


def diagnose(signs: Signs, options: Options, is_part: bool) -> dict[str, str]:
    """The message about each likely mistake, by its topic. A part of the data shows only some."""
    subjects = [_predictions, _targets] if is_part else [_predictions, _targets, _whole]
    return dict(note for about in subjects for note in about(signs, options))


def _predictions(signs: Signs, options: Options) -> Iterator[tuple[str, str]]:
    counts, unranked, malformed = signs.counts, signs.unranked, signs.malformed
    if unranked.rows:
        message = (
            f"{unranked.rows:,} of {counts['detections'] + unranked.rows:,} predictions have a "
            f"NaN score, first in {unranked.first}. They pass no threshold, and are left out."
        )
        yield "unranked", message
    if malformed.rows:
        message = (
            f"{malformed.rows:,} of {counts['detections']:,} predictions are NaN, infinite or "
            f"inverted, first in {malformed.first}. They count as false positives. If there are "
            "many, check box_format."
        )
        yield "malformed", message


def _targets(signs: Signs, options: Options) -> Iterator[tuple[str, str]]:
    if signs.overfull:
        most, image, view = max(signs.overfull)
        rules = options.only(view.iou_type).rules
        message = (
            f"The cap of {rules.caps[-1]} detections hides targets: {image} has {most:,}"
            f"{'' if rules.cap_per_image or view.pooled else ' of one class'}, so even a perfect "
            f"detector would score below 1. That is the rule of {rules.name}; to score them all, "
            f"raise the largest of `max_detection_thresholds` to {most} or more."
        )
        yield "cap", message
    for label, size in signs.class_sizes.most_common(1):
        if size > (cap := options.rules.class_cap or size):
            message = (
                f"The cap of {cap:,} detections for each class hides targets: "
                f"{'the pooled class' if options.micro else f'class {label}'} has {size:,}, so "
                "even a perfect detector would score below 1. To score them all, give a Protocol "
                "a higher class_cap."
            )
            yield "class cap", message
    named, highest = len(options.class_names), signs.target_labels.high
    if named and highest >= named and options.class_names.keys() == set(range(named)):
        message = (
            f"class_names names the labels 0 to {named - 1}, but a target has the label "
            f"{highest:.0f}. If the labels count from 1, every class gets its neighbour's name: "
            "put 'background' first, or pass a dict from label to name."
        )
        yield "names", message
    for flag, remedy in (
        ("difficult", "`protocol='voc'` leaves them out."),
        ("ignore", "To leave them out, mark them as 'iscrowd', or list the flag in a Protocol."),
    ):
        if signs.counts[flag]:
            message = (
                f"{signs.counts[flag]:,} targets are marked {flag!r}, but {options.rules.name} "
                f"rules count them like any other. {remedy}"
            )
            yield flag, message


def _like_radians(low: float, high: float) -> bool:
    widest = max(-low, high)
    ends_at_a_turn = (widest >= 0.88 * _TURNS) & (widest <= _TURNS + 0.01)
    return low >= -math.pi - 0.01 and bool(ends_at_a_turn.any())


def _whole(signs: Signs, options: Options) -> Iterator[tuple[str, str]]:
    counts = signs.counts
    detections, targets = signs.predicted_scale, signs.target_scale
    if targets.pixels > targets.fractions and detections.fractions and not detections.pixels:
        message = (
            "All predicted coordinates lie within 0..1, but the targets are in pixels. If the "
            "predictions are normalized, multiply them by the image size."
        )
        yield "scales", message
    order_matters = counts["false"] and counts["matched"] >= max(CONVINCING, counts["targets"] / 5)
    if signs.scores.low == signs.scores.high and order_matters:
        message = (
            f"All {counts['detections']:,} scores are {signs.scores.low:g}, so AP depends on the "
            "order of the images. Pass the model's confidences, unrounded."
        )
        yield "scores", message
    low, high = signs.target_angles.low, signs.target_angles.high
    if signs.counts["fractional angles"] >= CONVINCING and _like_radians(low, high):
        message = (
            f"The targets' angles lie between {low:.2f} and {high:.2f}, which looks like radians, "
            f"but {options.box_format!r} takes degrees, anticlockwise. Convert both sides; "
            "torchmap.adapters does that for Ultralytics."
        )
        yield "angles", message
    if signs.target_mask_pixels.high == 0:
        message = (
            f"All {signs.counts['targets']:,} target masks are empty, so nothing can match them. "
            "Masks of floats count above 0.5: check that 0 and 1 were not divided by 255."
        )
        yield "masks", message
    # Real annotations have a few such slips. Beside normalized boxes, areas may be in pixels.
    stated = signs.counts["areas"]
    for kind, problem in (
        ("areas beyond their box", "is larger than their box, as after a resize"),
        ("placeholder areas", "is 1 or less, like a placeholder"),
    ):
        if signs.counts[kind] * CONVINCING > stated and not signs.target_scale.is_normalized:
            message = (
                f"For {signs.counts[kind]:,} of {stated:,} targets, 'area' {problem}. It decides "
                "the size ranges and the scale of keypoints. Leave it out, or give it in the "
                "pixels of the boxes; adapters.detr_targets does that for DETR's targets."
            )
            yield kind, message
