"""Every analysis takes every shape and protocol, and refuses what is no evaluation."""

import inspect

import numpy as np
import pandas
import pytest
import torch
from matplotlib.figure import Figure
from support.scenes import fed, keypoint_scene, mask_scene, pred, rotated_scene, scene, target

from torchmap import InputError, analysis, evaluate, plots

ARGUMENTS = {  # beyond the result
    "compare": lambda result: {"b": result, "samples": 4, "by_class": True},
    "bootstrap": lambda result: {"samples": 4},
    "confidence_for": lambda result: {"precision": 0.5},
    "nms_sweep": lambda result: {"thresholds": [0.5]},
    "reconcile": lambda result: {"protocol": "coco"},
    "resampled": lambda result: {"copies": np.arange(len(result.image_ids)) % 3},
    "slices": lambda result: {"groups": {i: i % 2 for i in result.image_ids}, "samples": 4},
    "subset": lambda result: {"image_ids": result.image_ids[::2]},
}
ANALYSES = dict(inspect.getmembers(analysis, inspect.isfunction))
PLOTS = [
    function
    for name, function in inspect.getmembers(plots, inspect.isfunction)
    if function.__module__ == plots.__name__ and not name.startswith("_")
]


def in_3d(images):
    depth = torch.tensor([0.0, 10])
    return [
        image
        | {"boxes": torch.cat([corners, depth.expand(len(corners), 2)[..., None]], 2).flatten(1)}
        for image, corners in ((image, image["boxes"].reshape(-1, 2, 2)) for image in images)
    ]


def listed(preds, targets):
    lists = {"neg_category_ids": [0], "not_exhaustive_category_ids": [1]}
    return preds, [image | lists for image in targets]


CASES = {
    "rotated": (rotated_scene(0), {"box_format": "cxcywhr"}),
    "3D": (list(map(in_3d, scene(0))), {"box_format": "xyzxyz"}),
    "masks": (mask_scene(0), {"iou_type": "segm"}),
    "boundaries": (mask_scene(0, keep_boxes=True), {"iou_type": "boundary"}),
    "keypoints": (keypoint_scene(0, boxes=False), {"iou_type": "keypoints"}),
    "micro": (scene(0), {"average": "micro"}),
    "best-overlap": (scene(0), {"matching": "best-overlap"}),
    "no objects": (([pred([], [])] * 2, [target([])] * 2), {}),
    "no detections": (([pred([], [])], [target([[0, 0, 9, 9]])]), {}),
    "no targets": (([pred([[0, 0, 9, 9]], [0.5])], [target([])]), {}),
    **{name: (scene(0), {"protocol": name}) for name in ("voc", "voc07", "ultralytics")},
    **{
        name: (listed(*scene(0)), {"protocol": name})
        for name in ("lvis", "lvis-fixed", "openimages")
    },
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.filterwarnings("ignore::torchmap.errors.TorchmapWarning")
def test_every_analysis_runs_and_agrees_on_the_counts(case, device):
    sides, options = CASES[case]
    result, found = fed(*sides, device=device, **options).evaluate(), {}
    for name, function in ANALYSES.items():
        arguments = ARGUMENTS.get(name, lambda result: {})(result)
        if name == "nms_sweep" and "boxes" not in sides[0][0]:
            with pytest.raises(InputError, match="have none"):
                function(result, **arguments)
        else:
            found[name] = function(result, **arguments)
    point, outcomes = found["operating_point"], found["matches"]["outcome"].tolist()
    for key in ("tp", "fp", "fn"):
        assert outcomes.count(key.upper()) == found["per_image"][key].sum() == getattr(point, key)
    assert found["froc"].table["tp"][-1] == point.tp
    assert len(plots.froc(result, ax=Figure().subplots()).lines) == 2
    for name in ("matches", "per_image", "label_errors"):
        heading, *rows = found[name].csv().splitlines()
        assert len(rows) == len(pandas.DataFrame(found[name])) == len(found[name]["image_id"])
        assert found[name].where(np.arange(0)).csv().splitlines() == [heading]
    assert '"suggested_box_y2"' in heading


@pytest.mark.parametrize("function", [*ANALYSES.values(), *PLOTS], ids=lambda f: f.__name__)
def test_the_dict_of_compute_is_refused(function):
    metric = fed(*scene(0))
    arguments = ARGUMENTS.get(function.__name__, lambda result: {})(metric.evaluate())
    with pytest.raises(TypeError, match=r"Expected an Evaluation, as from evaluate\(\)"):
        function(metric.compute(), **arguments)


def test_3d_boxes_keep_their_depth():
    found, truth = in_3d([pred([[0, 0, 9, 9]], [0.9]), target([[20, 20, 29, 29]])])
    result = evaluate([found], [truth], box_format="xyzxyz")
    assert analysis.label_errors(result)["box"] == [(0, 0, 0, 9, 9, 10)]
    assert analysis.matches(result)["target_boxes"][1] == (20, 20, 0, 29, 29, 10)
    assert '"boxes_y2","boxes_z2"' in analysis.matches(result).csv()
