"""What is timed. Each case gives torchmap's runner first, then those that it is compared with.

torchmap is timed as users call it: construction, `update()` in batches, `compute()`. The peers get
the whole epoch at once, which is their fastest route. A runner that returns a float returns mAP,
and all those of a case must agree.
"""

from __future__ import annotations

import compileall
import contextlib
import io
import json
import logging
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import hotcoco
import lightning
import peers
import pycocotools.coco
import pycocotools.cocoeval
import torch
import torchmetrics.detection
import torchvision
import workloads
from peers import Runners
from torch.nn.utils.rnn import pad_sequence
from workloads import SHAPES, Image, Shape

import torchmap
from torchmap import MeanAveragePrecision, analysis
from torchmap.io import read_detections, read_ground_truth

BATCH = 16


@dataclass
class Setup:
    shape: Shape
    seed: int
    device: str

    def __post_init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self.folder = Path(self._folder.name)

    def epoch(self, **changes: Any) -> tuple[list[Image], list[Image]]:
        preds, targets = workloads.epoch(replace(self.shape, **changes), self.seed)
        return self.moved(preds), self.moved(targets)

    def moved(self, images: list[Image]) -> list[Image]:
        return [
            {k: v.to(self.device) if torch.is_tensor(v) else v for k, v in i.items()}
            for i in images
        ]


def batches(preds: list[Any], targets: list[Any], size: int = BATCH) -> list[tuple[Any, Any]]:
    return [(preds[i : i + size], targets[i : i + size]) for i in range(0, len(preds), size)]


def fed(steps: list[tuple[Any, Any]], kind: Any = MeanAveragePrecision, **options: Any) -> Any:
    metric = kind(**options)
    for step in steps:
        metric.update(*step)
    return metric


def epoch_of(steps: list[tuple[Any, Any]], **options: Any) -> Callable[[], float]:
    return lambda: float(fed(steps, **options).compute()["map"])


def with_torchmetrics(steps: list[tuple[Any, Any]], **options: Any) -> Runners:
    """On its faster back end. Its grids are float32, so its mAP is not compared."""
    kind = torchmetrics.detection.MeanAveragePrecision
    return {
        "torchmetrics": lambda: fed(steps, kind, backend="faster_coco_eval", **options).compute()
    }


def dicts(setup: Setup, size: int = BATCH, change: Any = None, **options: Any) -> Runners:
    preds, targets = setup.epoch()
    steps = [tuple(map(change, step)) if change else step for step in batches(preds, targets, size)]
    ours = epoch_of(steps, max_detection_thresholds=[1, 10, setup.shape.max_det], **options)
    return {"torchmap": ours} | peers.boxes(preds, targets, setup.shape.max_det)


def padded(setup: Setup) -> Runners:
    """No peer takes padded batches."""
    steps = batches(*setup.epoch())
    stacked = [tuple(map(_padded, step)) for step in steps]
    return {"torchmap": epoch_of(stacked), "our lists of dicts": epoch_of(steps)}


def _padded(images: list[Image]) -> Image:
    images = [image | {"valid": image["labels"] >= 0} for image in images]
    return {key: pad_sequence([image[key] for image in images], True) for key in images[0]}


def _arrays(images: list[Image]) -> list[Any]:
    return [{key: value.cpu().numpy() for key, value in image.items()} for image in images]


def compute_alone(setup: Setup) -> Runners:
    preds, targets = setup.epoch()
    metrics = [fed(batches(preds, targets)) for _ in range(40)]
    return {"torchmap": lambda: float(metrics.pop().compute()["map"])} | peers.loaded(
        preds, targets
    )


def full_arrays(setup: Setup) -> Runners:
    preds, targets = setup.epoch()
    steps = batches(preds, targets)
    read = attrgetter("scores", "precision", "recall")
    return {"torchmap": lambda: read(fed(steps).evaluate())} | peers.boxes(preds, targets)


def extended_summary(setup: Setup) -> Runners:
    steps = batches(*setup.epoch())
    return {"torchmap": epoch_of(steps, extended_summary=True)} | with_torchmetrics(
        steps, extended_summary=True
    )


def forward(setup: Setup) -> Runners:
    steps = batches(*setup.epoch())

    def ours() -> list[Any]:
        metric = MeanAveragePrecision()
        return [metric(*step) for step in steps]

    by_step = [peers.boxes(*step) for step in steps]

    def theirs(name: str) -> list[Any]:
        return [runners[name]() for runners in by_step]

    return {"torchmap": ours} | {name: partial(theirs, name) for name in ("hotcoco", "ultrafast")}


def last_forward(setup: Setup) -> Runners:
    """The same 20 batches, after a whole epoch and on a new metric."""
    steps = batches(*setup.epoch())

    def after(metric: Any) -> list[Any]:
        return [metric(*step) for step in steps[:20]]

    return {
        "torchmap": partial(after, fed(steps)),
        "first batches": lambda: after(MeanAveragePrecision()),
    }


def nms(setup: Setup, candidates: int) -> Runners:
    """All that `nms_iou_threshold` adds, with the updates, against torchvision's calls alone."""
    preds, targets = setup.epoch(
        detections=candidates, images=min(setup.shape.images, 500_000 // candidates)
    )
    steps = batches(preds, targets)
    return {
        "torchmap": lambda: fed(steps, nms_iou_threshold=0.6).metric_state,
        "torchvision": lambda: [torchvision.ops.batched_nms(*p.values(), 0.6) for p in preds],
    }


def callback(setup: Setup) -> Runners:
    """A whole `trainer.validate()`, against one whose module calls the bare metric."""
    steps = batches(*setup.epoch())

    class Replay(lightning.LightningModule):
        def __init__(self, metric: Any) -> None:
            super().__init__()
            self.metric = metric

        def validation_step(self, index: int) -> Any:
            return steps[index] if self.metric is None else self.metric.update(*steps[index])

        def on_validation_epoch_end(self) -> None:
            if self.metric is not None:
                self.log_dict(self.metric.compute())

    def validate(metric: Any, *callbacks: Any) -> Any:
        device = torch.device(setup.device)
        trainer = lightning.Trainer(
            accelerator=device.type,
            devices=1 if device.index is None else [device.index],
            callbacks=list(callbacks),
            logger=False,
            enable_progress_bar=False,
        )
        return trainer.validate(Replay(metric), range(len(steps)), verbose=False)

    logging.disable(logging.INFO)
    return {
        "torchmap": lambda: validate(None, torchmap.MeanAveragePrecisionCallback()),
        "the bare metric": lambda: validate(MeanAveragePrecision()),
    }


def cocoeval(setup: Setup) -> Runners:
    """From the same `COCO` objects to the printed summary."""
    tables, truth = peers.Tables(*setup.epoch()), pycocotools.coco.COCO()
    with contextlib.redirect_stdout(io.StringIO()):
        truth.dataset = tables.dataset()
        truth.createIndex()
        results = truth.loadRes(tables.results())
    kinds = {"torchmap": torchmap.COCOeval, "pycocotools": pycocotools.cocoeval.COCOeval}
    return {name: lambda k=k: peers.finish(k(truth, results, "bbox")) for name, k in kinds.items()}


def cocoeval_from_dicts(setup: Setup) -> Runners:
    """Each stand-in from a data set and a list of results, with its own loading."""
    tables = peers.Tables(*setup.epoch())
    ours, theirs = ((tables.dataset(), tables.results()) for _ in range(2))  # ultrafast edits them
    return {"torchmap": lambda: peers.finish(torchmap.COCOeval(*ours, "bbox"))} | (
        peers.from_dicts(lambda: theirs, "bbox")
    )


def cocoeval_loaded(setup: Setup) -> Runners:
    """Each stand-in from what its own readers return."""
    preds, targets = setup.epoch()
    tables, paths = peers.Tables(preds, targets), [setup.folder / n for n in ("gt.json", "dt.json")]
    for path, content in zip(paths, (tables.dataset(), tables.results())):
        path.write_text(json.dumps(content))
    sides = read_ground_truth(paths[0]), read_detections(paths[1])
    return {"torchmap": lambda: peers.finish(torchmap.COCOeval(*sides, "bbox"))} | peers.loaded(
        preds, targets
    )


def coco_evaluator(setup: Setup, size: int = BATCH) -> Runners:
    """As torchvision's references call it. We read the data set anew, as it may be edited."""
    preds, targets = setup.epoch()
    dataset = peers.Tables(preds, targets).dataset()
    steps = [dict(enumerate(preds[i : i + size], i + 1)) for i in range(0, len(preds), size)]

    def run(kind: Any, truth: Any) -> Any:
        evaluator = kind(truth, ["bbox"])
        for step in steps:
            evaluator.update(step)
        evaluator.synchronize_between_processes()
        evaluator.accumulate()
        evaluator.summarize()
        return [evaluator.coco_eval["bbox"].stats[0]]

    return {
        "torchmap": partial(run, torchmap.CocoEvaluator, dataset),
        "hotcoco": partial(run, hotcoco.CocoEvaluator, hotcoco.COCO(dataset)),
    }


def voc(setup: Setup) -> Runners:
    steps = batches(*setup.epoch())
    return {
        "torchmap": lambda: fed(steps, protocol="voc").compute(),
        "our COCO rules": epoch_of(steps),
    }


def lvis(setup: Setup) -> Runners:
    preds, targets = workloads.epoch(setup.shape, setup.seed)
    targets = setup.moved(workloads.with_lvis_lists(targets, setup.shape.classes, setup.seed))
    return {
        "torchmap": epoch_of(batches(setup.moved(preds), targets), protocol="lvis")
    } | peers.lvis(preds, targets)


def lvis_fixed(setup: Setup) -> Runners:
    preds, targets = workloads.epoch(setup.shape, setup.seed)
    targets = workloads.with_lvis_lists(targets, setup.shape.classes, setup.seed)
    steps = batches(setup.moved(preds), setup.moved(targets))
    return {
        name: lambda protocol=protocol: fed(steps, protocol=protocol).compute()
        for name, protocol in (("torchmap", "lvis-fixed"), ("our LVIS rules", "lvis"))
    }


def solid_boxes(setup: Setup) -> Runners:
    """At most 500 images, since MONAI takes seconds."""
    preds, targets = map(workloads.in_3d, setup.epoch(images=min(setup.shape.images, 500)))
    steps, thresholds = batches(preds, targets), [0.1 + 0.05 * n for n in range(9)]
    return {
        "torchmap": lambda: fed(steps, box_format="xyzxyz", iou_thresholds=thresholds).compute()
    } | peers.monai(preds, targets, setup.shape.classes)


def open_images(setup: Setup) -> Runners:
    preds, targets = workloads.epoch(setup.shape, setup.seed)
    listed = workloads.with_lvis_lists(targets, setup.shape.classes, setup.seed)
    targets = [t | {"neg_category_ids": s["neg_category_ids"]} for t, s in zip(targets, listed)]
    steps = batches(setup.moved(preds), setup.moved(targets))
    return {"torchmap": epoch_of(steps, protocol="openimages")} | peers.open_images(preds, targets)


def keypoints(setup: Setup) -> Runners:
    sides = workloads.epoch(replace(setup.shape, classes=1, detections=20, objects=2.5), setup.seed)
    preds, targets = (setup.moved(workloads.with_keypoints(side, setup.seed)) for side in sides)
    return {"torchmap": epoch_of(batches(preds, targets), iou_type="keypoints")} | peers.keypoints(
        preds, targets
    )


def rotated(setup: Setup) -> Runners:
    sides = workloads.epoch(setup.shape, setup.seed)
    preds, targets = (
        setup.moved(workloads.rotated(side, setup.seed + n)) for n, side in enumerate(sides)
    )
    return {"torchmap": epoch_of(batches(preds, targets), box_format="cxcywhr")} | peers.rotated(
        preds, targets
    )


def dense_masks(
    setup: Setup, iou_type: str = "segm", against_torchmetrics: bool = False
) -> Runners:
    """32 images of about 57 masks at 480 x 640; 4 of them for the small workload."""
    shape = replace(
        setup.shape, images=32 if setup.shape.images > 1000 else 4, detections=50, canvas=480.0
    )
    preds, targets = map(workloads.with_dense_masks, workloads.epoch(shape, setup.seed))
    steps = batches(setup.moved(preds), setup.moved(targets))
    others = (
        with_torchmetrics(steps, iou_type="segm")
        if against_torchmetrics
        else peers.dense_masks(preds, targets, iou_type)
    )
    return {"torchmap": epoch_of(steps, iou_type=iou_type)} | others


def speckled_masks(setup: Setup) -> Runners:
    """100 predicted masks of 1024 x 1024 noise, as an untrained network gives, against ellipses."""
    shape = replace(setup.shape, images=1, detections=100, canvas=1024.0)
    smooth, targets = (
        setup.moved(workloads.with_dense_masks(side, 1024, 1024))
        for side in workloads.epoch(shape, setup.seed)
    )
    noise = [image | {"masks": torch.rand_like(image["masks"].half()) > 0.5} for image in smooth]
    return {
        name: lambda preds=preds: fed([(preds, targets)], iou_type="segm").compute()
        for name, preds in (("torchmap", noise), ("our smooth masks", smooth))
    }


def command(setup: Setup) -> Runners:
    """Whole processes, with their imports."""
    json_files(setup)
    compileall.compile_dir(Path(torchmap.__file__).parent, quiet=1)  # as installing does
    truth, results = setup.folder / "gt.json", setup.folder / "dt.json"

    def process(*arguments: Any) -> Callable[[], Any]:
        return partial(
            subprocess.run, [sys.executable, *arguments], check=True, capture_output=True
        )

    packages = {"hotcoco": "hotcoco", "ultrafast": "ultrafast_pycocotools"}
    ours = process("-m", "torchmap", "-g", truth, "-d", results, "--device", setup.device)
    return {"torchmap": ours} | {
        name: process("-c", peers.SCRIPT.format(package=package), truth, results)
        for name, package in packages.items()
    }


def _from_files(
    setup: Setup, found: str, truth: str = "gt.json", **options: Any
) -> Callable[[], float]:
    def run() -> float:
        sides = read_detections(setup.folder / found), read_ground_truth(setup.folder / truth)
        return torchmap.evaluate(*sides, device=setup.device, **options).scalars()["map"]

    return run


def json_files(setup: Setup, iou_type: str = "bbox") -> Runners:
    tables = peers.Tables(
        *setup.epoch(**({"images": min(setup.shape.images, 2000)} if iou_type == "segm" else {}))
    )
    dataset, results = tables.dataset(), tables.results()
    for row in results:  # rounded as detection frameworks write them
        row |= {"bbox": [round(value, 2) for value in row["bbox"]], "score": round(row["score"], 5)}
    for row in (*dataset["annotations"], *results) if iou_type == "segm" else ():
        row["segmentation"] = workloads.ellipse_rle(row["bbox"])
    paths = setup.folder / "gt.json", setup.folder / "dt.json"
    for path, content in zip(paths, (dataset, results)):
        path.write_text(json.dumps(content))
    return {"torchmap": _from_files(setup, "dt.json", iou_type=iou_type)} | peers.files(
        *paths, iou_type
    )


def folders(setup: Setup, layout: str) -> Runners:
    """Text, YOLO or VOC XML ground truth with text detections, against our own time for JSON."""
    from_json = json_files(setup)["torchmap"]
    for name, images in zip(("dt", "gt"), setup.epoch()):
        (setup.folder / name).mkdir()
        for number, image in enumerate(images):
            suffix, text = _file(
                image, layout if name == "gt" or layout == "yolo" else "text", setup.shape.canvas
            )
            (setup.folder / name / f"{number:06}{suffix}").write_text(text)

    def ours() -> Any:
        kind, size = ("yolo", (setup.shape.canvas,) * 2) if layout == "yolo" else (None, None)
        truth = read_ground_truth(setup.folder / "gt", kind, image_size=size)
        found = read_detections(setup.folder / "dt", kind)
        return torchmap.evaluate(found, truth, device=setup.device).scalars()

    return {"torchmap": ours, "our JSON": from_json}


def _file(image: Image, layout: str, canvas: float) -> tuple[str, str]:
    boxes, labels = image["boxes"], image["labels"].tolist()
    scores = (
        [f" {score:.5f}" for score in image["scores"].tolist()]
        if "scores" in image
        else [""] * len(labels)
    )
    if layout == "yolo":
        boxes = torchvision.ops.box_convert(boxes.clamp(0, canvas), "xyxy", "cxcywh") / canvas
        line = "{0} {2:.6f} {3:.6f} {4:.6f} {5:.6f}{1}\n"
    elif layout == "xml":
        corners = "".join(
            f"<{tag}>{{{n}:.2f}}</{tag}>"
            for n, tag in enumerate(("xmin", "ymin", "xmax", "ymax"), 2)
        )
        line = f"<object><name>c{{0}}</name><bndbox>{corners}</bndbox></object>\n"
    else:
        line = "c{0}{1} {2:.2f} {3:.2f} {4:.2f} {5:.2f}\n"
    text = "".join(line.format(*row[:2], *row[2]) for row in zip(labels, scores, boxes.tolist()))
    return (".xml", f"<annotation>{text}</annotation>") if layout == "xml" else (".txt", text)


def _evaluated(preds: list[Image], targets: list[Image]) -> tuple[Any, Any]:
    ours, theirs = (
        torchmap.evaluate(preds, targets),
        peers.hotcoco_evaluation(peers.Tables(preds, targets)),
    )
    ours.scalars()
    peers.finish(theirs)
    return ours, theirs


def explained(setup: Setup, function: Any, method: str) -> Runners:
    ours, theirs = _evaluated(*setup.epoch())
    return {"torchmap": partial(function, ours), "hotcoco": getattr(theirs, method)}


def nms_sweep(setup: Setup) -> Runners:
    steps, thresholds = batches(*setup.epoch()), [0.35 + 0.05 * n for n in range(10)]
    return {
        "torchmap": lambda: analysis.nms_sweep(fed(steps).evaluate(), thresholds),
        "our ten runs": lambda: [fed(steps, nms_iou_threshold=t).compute() for t in thresholds],
    }


def paired_bootstrap(setup: Setup, samples: int = 20) -> Runners:
    preds, targets = setup.epoch()
    (a, their_a), (b, their_b) = (
        _evaluated(p, targets) for p in (preds, [p | {"boxes": p["boxes"] + 1} for p in preds])
    )
    return {
        "torchmap": lambda: analysis.compare(a, b, samples),
        "hotcoco": lambda: hotcoco.compare(their_a, their_b, n_bootstrap=samples),
    }


def in_evaluations(setup: Setup, analyse: Callable[[Any, Any, Path], Any]) -> Runners:
    """An analysis of a result, of a slightly worse one and a path, against one `evaluate()`."""
    preds, targets = setup.epoch()
    shifted = [image | {"boxes": image["boxes"] + 1} for image in preds]
    results = [torchmap.evaluate(found, targets) for found in (preds, shifted)]
    return {
        "torchmap": lambda: [analyse(*results, setup.folder / "report.html")],
        "our evaluate()": lambda: torchmap.evaluate(preds, targets),
    }


ANALYSES: dict[str, Callable[[Any, Any, Path], Any]] = {
    "slices, 50 groups": lambda a, b, _: analysis.slices(a, {i: i % 50 for i in a.image_ids}),
    "compare": lambda a, b, _: analysis.compare(a, b),
    "bootstrap": lambda a, b, _: analysis.bootstrap(a),
    "operating_point by class": lambda a, b, _: analysis.operating_point(
        a, confidence={label: 0.2 + label % 5 / 10 for label in a.labels.tolist()}
    ),
    "matches": lambda a, b, _: analysis.matches(a),
    "per_image": lambda a, b, _: analysis.per_image(a),
    "report": lambda a, b, path: a.report(path),
}
BOTH = ("small", "coco")
CASES: dict[str, tuple[Callable[[Setup], Runners], tuple[str, ...]]] = {
    "lists of dicts": (dicts, tuple(SHAPES)),
    "compute() alone": (compute_alone, ("coco",)),
    "padded batches": (padded, BOTH),
    "NumPy arrays": (partial(dicts, change=_arrays), BOTH),
    "batch size 1": (partial(dicts, size=1), BOTH),
    "class_metrics": (partial(dicts, class_metrics=True), BOTH),
    "pycocotools' arrays": (full_arrays, BOTH),
    "extended_summary": (extended_summary, BOTH),
    "forward()": (forward, BOTH),
    "forward(), last batches": (last_forward, ("coco",)),
    "NMS, 100 candidates": (partial(nms, candidates=100), BOTH),
    "NMS, 3,000 candidates": (partial(nms, candidates=3000), BOTH),
    "callback": (callback, BOTH),
    "COCOeval, from dicts": (cocoeval_from_dicts, BOTH),
    "COCOeval, once loaded": (cocoeval_loaded, BOTH),
    "COCOeval, from pycocotools' objects": (cocoeval, BOTH),
    "CocoEvaluator": (coco_evaluator, BOTH),
    "CocoEvaluator, batch size 1": (partial(coco_evaluator, size=1), ("coco",)),
    "VOC rules": (voc, BOTH),
    "LVIS rules": (lvis, ("small", "longtail")),
    "LVIS fixed AP": (lvis_fixed, ("longtail",)),
    "Open Images rules": (open_images, ("small", "coco", "longtail")),
    "keypoints": (keypoints, BOTH),
    "rotated boxes": (rotated, BOTH),
    "3D boxes": (solid_boxes, ("small", "cells")),
    "dense masks": (dense_masks, BOTH),
    "boundary IoU": (partial(dense_masks, iou_type="boundary"), BOTH),
    "dense masks, torchmetrics": (partial(dense_masks, against_torchmetrics=True), ("coco",)),
    "speckled masks": (speckled_masks, ("coco",)),
    "the command": (command, BOTH),
    "JSON files": (json_files, BOTH),
    "RLE files": (partial(json_files, iou_type="segm"), BOTH),
    "text files": (partial(folders, layout="text"), BOTH),
    "YOLO files": (partial(folders, layout="yolo"), BOTH),
    "VOC XML files": (partial(folders, layout="xml"), BOTH),
    "confusion matrix": (
        partial(explained, function=analysis.confusion_matrix, method="confusion_matrix"),
        BOTH,
    ),
    "error breakdown": (
        partial(explained, function=analysis.error_breakdown, method="tide_errors"),
        BOTH,
    ),
    "calibration": (partial(explained, function=analysis.calibration, method="calibration"), BOTH),
    "NMS sweep": (nms_sweep, ("coco",)),
    "paired bootstrap": (paired_bootstrap, BOTH),
    **{
        name: (partial(in_evaluations, analyse=analyse), (*BOTH, "longtail"))
        for name, analyse in ANALYSES.items()
    },
}
