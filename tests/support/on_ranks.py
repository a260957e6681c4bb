"""Checks that run on every rank. `test_ranks.py` starts this file under torchrun."""

import json
import os
import sys
import traceback
import warnings
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from unittest import mock

import lightning
import numpy as np
import pytest
import torch
import torch.distributed as dist
from accelerate.data_loader import prepare_data_loader
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

import torchmap
from support import detectors
from support.references import as_coco
from support.replay import loader, replay, trainer, unzip
from support.scenes import (
    Counting,
    assert_same,
    fed,
    keypoint_scene,
    lvis_scene,
    mask_scene,
    rotated_scene,
    scene,
    solid_scene,
    to_device,
    with_ids,
)
from torchmap import InputError, TorchmapWarning, analysis, evaluate, io
from torchmap import MeanAveragePrecisionCallback as Callback
from torchmap.protocols import PROTOCOLS
from torchmap.scoring import by_class
from torchmap.scoring import ranks as distributed

RANK, WORLD = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
GPUS = int(os.environ.get("GPUS", 0))
DEVICE = f"cuda:{RANK % GPUS}" if GPUS else "cpu"
ACCELERATOR = "cuda" if GPUS >= WORLD else "cpu"  # Lightning wants a GPU for each rank
PREDS, TARGETS = scene(3, images=25)
FIXED_AP = replace(PROTOCOLS["lvis-fixed"], class_cap=25)
SKELETONS = {0: [0.03] * 17, 1: [0.09] * 17}
CHECKS = {}


def check(function):
    CHECKS[function.__name__] = function
    return function


def share(preds, targets, images, **options):
    images = list(images)
    return fed(
        [preds[i] for i in images], [targets[i] for i in images], device=DEVICE, **options
    ).to(DEVICE)


def whole(preds=PREDS, targets=TARGETS, **options):
    return fed(preds, targets, device=DEVICE, sync_on_compute=False, **options).evaluate()


def interleaved(count=25):
    return range(RANK, count, WORLD)


def distributed_trainer(*callbacks, **options):
    return trainer(*callbacks, accelerator=ACCELERATOR, devices=WORLD, strategy="ddp", **options)


@check
def uneven_ranks_with_tied_scores(folder):
    assert_same(share(PREDS, TARGETS, interleaved()).evaluate(), whole())


@check
def an_empty_rank_and_classes_of_one_rank(folder):
    preds, targets = (
        [i | {"labels": i["labels"] + 2**40 * (n > 20)} for n, i in enumerate(s)]
        for s in (PREDS, TARGETS)
    )
    images = [[], range(25)] if WORLD == 2 else [range(21, 25), [], range(21)]
    metric = share(preds, with_ids(targets), images[RANK], class_metrics=True)
    assert_same(metric.evaluate(), whole(preds, targets))
    assert len(metric.compute()["classes"]) == 6
    metric.reset()
    assert metric.evaluate().scalars()["map"] == -1


@check
def padding_is_dropped_by_image_id(folder):
    for ids in (list(torch.arange(25)), [f"{n:02}.jpg" for n in range(25)]):
        images = DistributedSampler(range(25), shuffle=True)
        assert_same(share(PREDS, with_ids(TARGETS, ids), images).evaluate(), whole())


@check
def padding_is_dropped_without_ids(folder):
    preds, targets = scene(5, images=25, ties=False)
    empty = {key: value[:0] for key, value in targets[0].items()}
    by_sample = list(DistributedSampler(range(25), shuffle=False))
    clips = [
        5 * c + frame for c in DistributedSampler(range(5), shuffle=False) for frame in range(5)
    ]
    filled = torch.arange(-(-25 // (4 * WORLD)) * 4 * WORLD).view(-1, WORLD, 4)[:, RANK] % 25
    for truth in (targets, [empty] * 3 + targets[3:]):
        for images in (by_sample, clips, filled.flatten().tolist(), range(25)):
            assert_same(share(preds, truth, images).evaluate(), whole(preds, truth))


@check
def the_predictions_decide_about_a_still_camera(folder):
    preds = [p for p in scene(5, images=25, ties=False)[0] if len(p["labels"])]
    for frames in (4 * WORLD, 4 * WORLD + 1):
        sides = preds[:frames], [TARGETS[0]] * frames
        images = DistributedSampler(range(frames), shuffle=False)
        assert_same(share(*sides, images).clone().evaluate(), whole(*sides))


@check
def accelerate_fills_its_last_batches(folder):
    preds, targets = (side[:9] for side in scene(5, ties=False))
    metric = share(preds, targets, [])
    for batch in prepare_data_loader(loader(preds, targets), None, WORLD, RANK):
        metric.update(*batch)
    assert_same(metric.evaluate(), whole(preds, targets))


@check
def a_subclass_syncs_state_of_its_own(folder):
    metric = Counting().to(DEVICE)
    metric.update(PREDS[RANK::WORLD], TARGETS[RANK::WORLD])
    assert metric.compute()["images"] == 25 == metric.compute()["images"]
    assert metric.images == len(PREDS[RANK::WORLD])


@check
def every_geometry_and_protocol(folder):
    lists = {"neg_category_ids": [0], "not_exhaustive_category_ids": [1]}
    for (preds, targets), options in [
        (mask_scene(0, keep_boxes=True), {"iou_type": ("bbox", "segm"), "nms_iou_threshold": 0.6}),
        (keypoint_scene(0), {"iou_type": "keypoints"}),
        (rotated_scene(0), {"box_format": "cxcywhr", "protocol": "voc"}),
        ((PREDS, [t | lists for t in TARGETS]), {"protocol": "lvis"}),
        (
            (PREDS, [t | lists for t in TARGETS]),
            {"protocol": "openimages", "class_hierarchy": {0: 1}},
        ),
        (mask_scene(1), {"iou_type": "boundary"}),
        (solid_scene(0), {"box_format": "xyzxyz", "nms_iou_threshold": 0.6}),
        (lvis_scene(0), {"protocol": FIXED_AP}),
        (keypoint_scene(0), {"iou_type": "keypoints", "keypoint_sigmas": SKELETONS}),
        ((PREDS, TARGETS), {"average": "micro", "class_metrics": True, "matching": "best-overlap"}),
    ]:
        expected = whole(preds, targets, **options)
        for images in (interleaved(len(preds)), range(len(preds)) if RANK else []):
            result = share(preds, with_ids(targets), images, **options).evaluate(gather_inputs=True)
            assert result.scalars() == expected.scalars()
            for ours, theirs in ((result[k], expected[k]) for k in fed([], [], **options).iou_type):
                assert str(analysis.error_breakdown(ours)) == str(analysis.error_breakdown(theirs))


@check
def classes_shared_out_give_the_same_bits(folder):
    masks = mask_scene(0, keep_boxes=True)
    for (preds, targets), options in [
        (scene(1, 25, classes=9), {"class_metrics": True}),
        (scene(1, 25, classes=1), {"matching": "best-overlap"}),
        (lvis_scene(1), {"protocol": FIXED_AP, "class_metrics": True}),
        (masks, {"iou_type": ("bbox", "segm"), "average": "micro", "class_metrics": True}),
    ]:
        alone = fed(preds, targets, device=DEVICE, sync_on_compute=False, **options)
        for images in (DistributedSampler(preds, shuffle=True), range(len(preds)) if RANK else []):
            metric = share(preds, with_ids(targets), images, **options)
            with mock.patch.object(by_class, "FEW_DETECTIONS", 0):
                scored = metric._score(summary_only=True)
                assert str(metric.compute()) == str(alone.compute())
            assert not any(each.ranking for each in scored.measured.values())
            assert scored.scalars() == alone.evaluate().scalars()


@check
def logging_costs_no_collective_for_each_key(folder):
    calls = []
    for classes in (2, 40):
        validate = distributed_trainer(Callback(class_metrics=True)).validate
        with (
            mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as reduce,
            warnings.catch_warnings(record=True, action="always") as caught,
        ):
            (values,) = validate(replay(), loader(*scene(0, 24, classes)), verbose=False)
        calls.append(reduce.call_count)
    assert calls[0] == calls[1] and len(values) > 30
    assert not [warning for warning in caught if "sync_dist" in str(warning.message)]


@check
def bad_values_raise_everywhere(folder):
    preds = [p | {"labels": p["labels"] + (0.5 if RANK == 1 else 0)} for p in PREDS]
    with pytest.raises(InputError, match=r"On rank 1: In image \d.*whole numbers"):
        share(preds, TARGETS, interleaved()).compute()
    with pytest.raises(InputError, match="different options"):
        share(PREDS, TARGETS, interleaved(), iou_thresholds=[0.5 + RANK / 10]).compute()


@check
def process_groups_and_local_results(folder):
    group = dist.new_group([0, 1])
    if RANK < 2:
        assert_same(
            share(PREDS, TARGETS, range(RANK, 25, 2), process_group=group).evaluate(), whole()
        )
    if RANK == 0:  # forward() does not wait for the others
        assert share(PREDS, TARGETS, [])(PREDS, TARGETS)["map"] > 0


@check
def one_exchange_of_compact_outcomes(folder):
    preds, targets = scene(0, images=60, detections=200)
    metric, sent, pack = share(preds, targets, interleaved(60)), [], distributed.pack
    with (
        mock.patch.object(distributed, "pack", lambda value: sent.append(pack(value)) or sent[-1]),
        mock.patch.object(dist, "all_gather_object", wraps=dist.all_gather_object) as gather,
    ):
        result = metric.evaluate()
    assert gather.call_count == 1
    assert len(sent[0]) <= 32 * sum(len(preds[i]["labels"]) for i in interleaved(60))
    assert analysis.best_f1(result).tp == analysis.best_f1(whole(preds, targets)).tp
    with pytest.raises(InputError, match="gather_inputs=True"):
        analysis.confusion_matrix(result)


@check
def the_first_rank_writes_all_results(folder):
    io.write_coco(share(PREDS, with_ids(TARGETS), interleaved()), folder / "results.json")
    dist.barrier()
    assert len(json.loads((folder / "results.json").read_text())) == sum(
        len(p["labels"]) for p in PREDS
    )


@check
def the_callback_drops_padding_unaided(folder):
    callback, loggers = Callback(train=True), [CSVLogger(folder), TensorBoardLogger(folder)]
    fit = distributed_trainer(callback, logger=loggers, max_epochs=2)
    fit.fit(
        replay(),
        loader(PREDS, TARGETS, shuffle=True),
        [loader(PREDS, TARGETS), loader(PREDS[1:2], TARGETS[1:2])],
    )
    for prefix in ("train", "val_0"):
        assert_same(callback.evaluations[prefix], whole())
    assert callback.evaluations["val_1"].image_ids == [0]
    assert fit.callback_metrics["val_0_map"] == torch.tensor(whole().scalars()["map"])

    order = list(range(25))[::-1]  # Lightning wraps a sampler of the user's own
    fit.validate(replay(), loader(PREDS, TARGETS, batch_size=3, sampler=order), verbose=False)
    assert_same(callback.evaluation, whole(PREDS[::-1], TARGETS[::-1]))
    distributed_trainer(callback, limit_test_batches=2).test(
        replay(), loader(PREDS, TARGETS, 2), verbose=False
    )
    assert_same(callback.evaluation, whole(PREDS[: 4 * WORLD], TARGETS[: 4 * WORLD]))


class Unsharded(IterableDataset):
    def __init__(self, preds, targets):
        self.preds, self.targets = preds, targets

    def __iter__(self):
        return zip(self.preds, self.targets)

    def __len__(self):
        return 25


@check
def the_callback_says_when_it_cannot_identify_repeats(folder):
    callback = Callback()
    validate = distributed_trainer(callback).validate
    rolled = [side[RANK:] + side[:RANK] for side in (PREDS, TARGETS)]
    with pytest.warns(TorchmapWarning, match=r"data set has 25.*image_id"):
        validate(replay(), DataLoader(Unsharded(*rolled), 4, collate_fn=unzip), verbose=False)
    for targets in (TARGETS, with_ids(TARGETS)):
        validate(
            replay(), DataLoader(Unsharded(PREDS, targets), 4, collate_fn=unzip), verbose=False
        )
        assert_same(callback.evaluation, whole())


@check
def the_callback_logs_within_its_process_group(folder):
    group = [dist.new_group([rank]) for rank in range(WORLD)][RANK]
    own = PREDS[RANK::WORLD], TARGETS[RANK::WORLD]
    alone = distributed_trainer(Callback(process_group=group), use_distributed_sampler=False)
    (values,) = alone.validate(replay(), loader(*own), verbose=False)
    assert values["val_map"] == pytest.approx(whole(*own).scalars()["map"], abs=1e-6)


@check
def the_coco_evaluator_is_exact(folder):
    evaluator = torchmap.CocoEvaluator(as_coco(PREDS, TARGETS)[0], ["bbox"])
    for image in DistributedSampler(PREDS, shuffle=True):
        evaluator.update({image: to_device(PREDS, DEVICE)[image]})
    evaluator.synchronize_between_processes()
    evaluator.accumulate()
    assert np.array_equal(evaluator.coco_eval["bbox"].eval["precision"], whole().precision)


@check
def the_hugging_face_trainer(folder):
    metrics = torchmap.TrainerMetrics(detectors.PROCESSORS["padded"]())
    expected = evaluate(*detectors.data()).scalars()["map"]
    for arguments in ({"eval_do_concat_batches": False}, {"batch_eval_metrics": True}, {}):
        metrics.attach(trainer := detectors.trainer_for(metrics, "padded", folder, **arguments))
        assert trainer.evaluate()["eval_map"] == pytest.approx(expected)


@check
def under_fabric(folder):
    fabric = lightning.Fabric(accelerator=ACCELERATOR, strategy="ddp", devices=WORLD)
    fabric.launch()
    metric = share(PREDS, TARGETS, [])
    for batch in fabric.setup_dataloaders(loader(PREDS, with_ids(TARGETS))):
        metric.update(*batch)
    assert metric.evaluate().scalars() == pytest.approx(
        evaluate(PREDS, TARGETS).scalars(), abs=1e-15
    )


if __name__ == "__main__":
    warnings.simplefilter("error", TorchmapWarning)
    if GPUS:
        torch.cuda.set_device(DEVICE)
    dist.init_process_group(os.environ["BACKEND"], timeout=timedelta(seconds=30))
    folder, outcomes = Path(sys.argv[1]), {}
    for name, function in CHECKS.items():
        try:
            function(folder)
            outcomes[name] = "passed"
        except BaseException:
            outcomes[name] = traceback.format_exc()
        (folder / f"{RANK}.json").write_text(json.dumps(outcomes))
    dist.destroy_process_group()
