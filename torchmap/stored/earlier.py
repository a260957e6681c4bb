"""Read format 1. No other module knows of it.

A state had only the options that shaped it, a run had the fields of our dataclasses, and a pickle
named our classes by their modules.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from torchmap.arrays.backend import Array
from torchmap.geometry.boxes import box_shapes


def upgraded(
    header: dict[str, Any], arrays: Mapping[str, Array]
) -> tuple[dict[str, Any], Mapping[str, Array]]:
    """The header and the columns of a state or a run, as format 2 has them."""
    if "arguments" in header:  # a pickle's, from `upgraded_metric`
        arguments = header["arguments"]
    elif "version" in header:
        arguments = _arguments_of_state(header["options"])
    else:
        arguments = _arguments_of(header["options"])
        arrays = _with_keypoint_areas(arrays, arguments)
    ids = header["ids" if "ids" in header else "image_ids"]
    # It is not known how the images arrived. One at a time lets no real image pass for padding.
    facts = {"arguments": arguments, "image_ids": ids, "update_sizes": [1] * len(ids)}
    return {"columns": []} | header | facts, arrays


def _arguments_of_state(kept: Mapping[str, Any]) -> dict[str, Any]:
    lists = kept["federated protocol"]  # a flag, or the lists of a protocol with verified labels
    is_verified = isinstance(lists, list)
    return {
        **{k: kept[k] for k in ("box_format", "iou_type", "nms_iou_threshold", "score_threshold")},
        "protocol": {
            "name": "stored",
            "ignored_by": kept["protocol flags"],
            "federated": "not_exhaustive" in lists if is_verified else lists,
            "verified": is_verified,
        },
        "keypoint_sigmas": [1] * kept["number of keypoint_sigmas"],
        "band_width": kept.get("band_width"),
        "iou_thresholds": [kept.get("lowest IoU threshold", 0.5)],
    }


def _arguments_of(fields: Mapping[str, Any]) -> dict[str, Any]:
    """From the fields of `Options`, whose `rules` hold all that was stated about the protocol."""
    same = ["box_format", "class_metrics", "extended_summary", "nms_iou_threshold"]
    same += ["score_threshold", "class_names", "class_frequencies", "keypoint_sigmas"]
    same += ["warn_on_many_detections", "band_width", "class_hierarchy"]
    rules, arguments = fields["rules"], {name: fields.get(name) for name in same}
    if "keypoints" in fields["iou_types"] and fields["keypoint_rules"] == rules:
        arguments["max_detection_thresholds"] = rules["max_detections"]
        arguments["area_ranges"] = {name: ends for name, *ends in rules["area_ranges"]}
    return arguments | {
        "protocol": _protocol(rules),
        "iou_type": list(fields["iou_types"]),
        "average": "micro" if fields["micro"] else "macro",
    }


def _protocol(fields: Mapping[str, Any]) -> dict[str, Any]:
    """`federated` stood for three more rules. Recalls that follow the interpolation still do."""
    implied = "drops_empty_detections", "drops_empty_targets", "reports_frequencies"
    fields = {**fields, **dict.fromkeys(implied, fields["federated"])}
    recalls = list(fields["recall_thresholds"])
    if recalls == np.linspace(0, 1, 11 if fields["interpolation"] == "11-point" else 101).tolist():
        del fields["recall_thresholds"]
    return fields


def _with_keypoint_areas(arrays: Mapping[str, Array], arguments: Mapping[str, Any]) -> Any:
    """A run keeps its numbers: a keypoint target without an area had that of its whole box."""
    if "keypoints" not in arguments["iou_type"] or "targets.boxes" not in arrays:
        return arrays
    of_boxes = box_shapes(arrays["targets.boxes"], arguments["box_format"]).area
    area = arrays.get("targets.area", of_boxes)
    return {**arrays, "targets.area": np.where(np.isnan(area), of_boxes, area)}


# Pickles


class _Remains:
    """Takes the place of a class that is gone, and keeps what its pickle held."""

    def __setstate__(self, held: Any) -> None:
        self.held = held


def _stated_size(size: Any, stem: str) -> Any:
    return size


def provide_names() -> None:
    """Let `pickle` find the names that format 1 used and that have moved or gone."""
    names = {
        "torchmap.state.State": _Remains,
        "torchmap.io.per_image.GroundTruth": _Remains,
        "torchmap.io.per_image.PerImage": _Remains,
        "torchmap.extended.IouMatrices": import_module("torchmap.results.arrays").IouMatrices,
        "torchmap.io.formats.coco._image_fields": import_module(
            "torchmap.io.formats.coco"
        ).image_fields,
        "torchmap.io.readers._one_size": _stated_size,
    }
    for path, value in names.items():
        module, name = path.rsplit(".", 1)
        try:
            home = import_module(module)
        except ModuleNotFoundError:
            home = sys.modules[module] = ModuleType(module)
        setattr(home, name, value)


def upgraded_metric(attributes: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    """Takes a pickled metric's state and ground truth out of its attributes.

    Returns the state's tensors, whose header has gained the arguments; and the ground truth's
    annotations and labels, if there is one.
    """
    options, tensors, _ = attributes.pop("state").held
    fields = vars(options) | {k: vars(vars(options)[k]) for k in ("rules", "keypoint_rules")}
    arguments = _arguments_of(fields)
    if (stated := fields.get("stated")) is not None:  # only 0.1.0 lacks it
        spelled_out = {name: arguments[name] for name in stated.keys() & arguments.keys()}
        arguments = stated | {k: v for k, v in spelled_out.items() if k.startswith("class_")}
        if not isinstance(stated.get("protocol", ""), str):
            arguments["protocol"] = _protocol(vars(stated["protocol"]))
    header = json.loads(bytes(tensors["header"].tolist())) | {"arguments": arguments}
    text = tensors["header"].new_tensor(list(json.dumps(header).encode()))
    file = attributes.pop("_ground_truth", None)
    truth = file and file.held["_images"].held
    return tensors | {"header": text}, truth and (truth["annotations"], truth["labels"])
