"""Why two sets of rules give two numbers for the same detections."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from torchmap.analysis.positives import require_evaluation
from torchmap.errors import InputError
from torchmap.options import parse_options
from torchmap.protocols import Protocol, ProtocolName
from torchmap.results.evaluation import Evaluation
from torchmap.results.summary import describe_ious
from torchmap.results.tables import Table

# Each rule, with the fields of a `Protocol` that it consists of
_RULES = {
    "classes scored in an image": ("federated", "verified"),
    "ignored targets": ("ignored_by", "reusable_by", "crowd_overlap", "crowd_is_target"),
    "empty shapes": ("drops_empty_detections", "drops_empty_targets"),
    "repeated targets": ("drops_repeated_targets",),
    "cap": ("max_detections", "cap_per_image"),
    "overlap": ("inclusive_pixels", "single_precision"),
    "matching": ("matching",),
    "cap for each class": ("class_cap",),
    "IoU thresholds": ("iou_thresholds",),
    "interpolation": ("interpolation", "recall_thresholds"),
}


def reconcile(result: Evaluation, protocol: ProtocolName | Protocol) -> Table:
    """Walk from the result's mAP to that of another protocol, changing one rule at a time.

    The first row is the result's own mAP, and the last has the other protocol's. The changes add up
    to the difference. Rules interact, so another order would share it out a little differently.
    """
    require_evaluation(result)
    options = result.options
    goal = parse_options(protocol=protocol, iou_type=result.view.iou_type).rules  # type: ignore[arg-type]
    if not result.inputs.tables().keys() >= set(goal.class_lists):
        raise InputError(
            f"{goal.name} rules need each image's lists of classes, which this result did not "
            "keep. Score under those rules, and reconcile in the other direction."
        )
    if goal.inclusive_pixels and result.normalized:
        raise InputError(
            f"{goal.name} rules add a pixel to each side, so they need boxes in pixels."
        )
    rules = replace(result.rules, area_ranges=())
    rows = [(f"{rules.name} rules", "", "", result.scalars()["map"])]
    for rule, fields in _RULES.items():
        changes = {field: getattr(goal, field) for field in fields}
        if any(getattr(rules, field) != value for field, value in changes.items()):
            before, rules = _describe(rule, rules), replace(rules, **changes)
            step = result.matched_again(replace(options, rules=rules))
            rows.append((rule, before, _describe(rule, rules), step.scalars()["map"]))
    rule_names, was, now, values = map(list, zip(*rows))
    change = np.diff(values, prepend=np.nan)
    return Table(rule=rule_names, was=was, now=now, map=np.array(values), change=change)


def _describe(rule: str, rules: Protocol) -> str:
    cap = rules.caps[-1]
    return {
        "classes scored in an image": "those checked" if rules.class_lists else "all",
        "ignored targets": "a group counts once"
        if rules.crowd_is_target
        else ", ".join(rules.ignored_by) or "none",
        "empty shapes": ("kept", "detections dropped", "dropped")[
            rules.drops_empty_detections + rules.drops_empty_targets
        ],
        "repeated targets": "dropped" if rules.drops_repeated_targets else "kept",
        "cap for each class": f"{rules.class_cap:,}" if rules.class_cap else "none",
        "cap": f"{cap} an image{'' if rules.cap_per_image else ' and class'}" if cap else "none",
        "overlap": ("sides + 1 pixel" if rules.inclusive_pixels else "sides as given")
        + (", float32" if rules.single_precision else ""),
        "matching": rules.matching,
        "IoU thresholds": describe_ious(rules.iou_thresholds)
        + " in float32" * (len(rules.iou_thresholds) > 1 and _are_float32(rules.iou_thresholds)),
        "interpolation": rules.interpolation,
    }[rule]


def _are_float32(values: tuple[float, ...]) -> bool:
    return all(float(np.float32(value)) == value for value in values)
