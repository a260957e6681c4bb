"""Device discipline, most of which can be seen without a GPU."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
import torch.distributed as dist
from support.references import encode
from support.scenes import (
    fed,
    keypoint_scene,
    mask_scene,
    padded,
    rotated_scene,
    scene,
    solid_scene,
    to_device,
    with_ids,
)
from support.second_device import SecondDevice

from torchmap import InputError, MeanAveragePrecision, evaluate
from torchmap.arrays import backend
from torchmap.scoring import by_class

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
KINDS = {
    "boxes": (scene, {"nms_iou_threshold": 0.7, "extended_summary": True, "class_metrics": True}),
    "voc": (scene, {"protocol": "voc"}),
    "masks": (mask_scene, {"iou_type": "segm"}),
    "keypoints": (keypoint_scene, {"iou_type": "keypoints"}),
    "3D": (solid_scene, {"box_format": "xyzxyz", "nms_iou_threshold": 0.4}),
    "rotated": (rotated_scene, {"box_format": "cxcywhr", "nms_iou_threshold": 0.4}),
}


def test_update_never_reads_a_value():
    preds, targets = scene(0)
    targets = with_ids(targets, list(torch.arange(12)))
    metric = MeanAveragePrecision(score_threshold=0.1)
    metric.update(to_device(preds, "meta"), to_device(targets, "meta"))
    metric.update(*to_device([padded(side) for side in scene(0)], "meta"))
    assert metric.update_count == 2 and metric.state.device == "meta"


@pytest.mark.parametrize("made_on", ["meta", "cpu"])
def test_a_batch_without_detections_leaves_the_state_on_its_device(made_on):
    preds, targets = scene(0)
    metric = MeanAveragePrecision()
    metric.update(to_device(preds, "meta"), targets)
    metric.update(to_device([{k: v[:0] for k, v in p.items()} for p in preds], made_on), targets)
    assert metric.state.device == metric.metric_state["targets.boxes"].device.type == "meta"


@pytest.mark.parametrize("kind", KINDS)
def test_no_tensor_depends_on_the_default_device_or_type(kind, monkeypatch):
    monkeypatch.setattr(backend, "uses_numpy", lambda device: False)
    make, options = KINDS[kind]
    inputs = make(0)
    expected = evaluate(*inputs, **options).scalars()
    torch.set_default_dtype(torch.bfloat16)
    try:
        with torch.device("meta"), torch.autocast("cpu"), torch.inference_mode():
            metric = fed(*inputs, **options)
            result, scalars = metric.compute(), metric.evaluate().scalars()
    finally:
        torch.set_default_dtype(torch.float32)
    assert scalars == expected
    assert result["map"] == torch.tensor(expected["map"])


def counted(step):
    """The launches and waits of the call that `step(device)` prepares."""
    with SecondDevice() as device:
        run = step("meta")
        device.restart()
        run()
    return device.launches.total(), device.waits.total()


@pytest.mark.usefixtures("never_on_the_host")
@pytest.mark.parametrize("images, classes", [(30, 3), (600, 300)])
def test_compute_has_a_budget_whatever_the_size(images, classes):
    launches, waits = counted(lambda on: fed(*scene(0, images, classes), 16, on).compute)
    assert launches <= 650 and waits <= 25


@pytest.mark.parametrize("form", [torch.Tensor.bool, torch.Tensor.half])
def test_a_batch_of_dense_masks_never_waits(form):
    def step(on):
        pred, target = (to_device(side[1:2], on)[0] for side in mask_scene(1))
        pred["masks"] = form(pred["masks"])
        return partial(MeanAveragePrecision(iou_type="segm").update, [pred], [target])

    launches, waits = counted(step)
    assert launches <= 25 and waits == 0


@pytest.mark.parametrize("kind", KINDS)
def test_a_small_batch_is_scored_on_the_host_after_one_copy(kind):
    make, options = KINDS[kind]
    inputs, metric = make(0), MeanAveragePrecision(**options)
    with SecondDevice() as device:
        moved = [to_device(side, "meta") for side in inputs]
        metric.update(*moved)
        device.restart()
        result = metric.compute()
        assert device.launches.total() <= 20 and device.waits.total() == 1
        assert result["map"].is_meta and metric.metric_state["targets.labels"].is_meta
        assert float(result["map"]) == float(fed(*inputs, **options).compute()["map"])


def test_every_class_gets_the_same_bits(device):
    inputs = scene(0, 300, 100, ties=False)
    ours, theirs = (fed(*inputs, 50, on).evaluate().per_class()["ap"] for on in (device, "cpu"))
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("form", [lambda masks: masks, lambda masks: list(map(encode, masks))])
def test_target_masks_on_the_host_cause_no_wait(form):
    def step(on):
        preds, targets = mask_scene(1)
        targets = [t | {"masks": form(t["masks"])} for t in targets]
        return partial(MeanAveragePrecision(iou_type="segm").update, to_device(preds, on), targets)

    assert counted(step)[1] == 0


def test_nms_waits_for_its_memory_to_matter():
    def step(on):
        sides, metric = [to_device(s, on) for s in scene(0, 60)], fed([], [], nms_iou_threshold=0.5)
        return lambda: [metric.update(*sides) for _ in range(150)]

    assert counted(step)[1] == 0


def test_logits_as_masks_are_raised_by_compute(device):
    preds, targets = mask_scene(0)
    logits = [pred | {"masks": pred["masks"] * 9.0 - 4} for pred in preds]
    metric = fed(logits, targets, device=device, iou_type="segm")
    with pytest.raises(InputError, match="not probabilities"):
        metric.compute()


@pytest.mark.parametrize("backend_name", ["gloo", None, pytest.param("nccl", marks=needs_gpu)])
def test_the_exchange_in_a_group_of_one(backend_name, tmp_path, monkeypatch):
    monkeypatch.setattr(by_class, "FEW_DETECTIONS", 0)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    on = "cuda:0" if backend_name != "gloo" and torch.cuda.is_available() else "cpu"
    state = fed(*scene(0), device=on).state
    dist.init_process_group(backend_name, (tmp_path / "store").as_uri(), world_size=1, rank=0)
    try:
        results = [state.score_with_ranks(None, on, summary_only=only) for only in (False, True)]
    finally:
        dist.destroy_process_group()
    assert [result.scalars() for result in results] == [state.score().scalars()] * 2


def test_imports_stay_light():
    code = (
        "import sys, torchmap; assert 'torch' not in sys.modules; torchmap.evaluate;"
        "print({'torchvision', 'torchmetrics', 'lightning', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@needs_gpu
@pytest.mark.usefixtures("never_on_the_host")
@pytest.mark.parametrize("kind", KINDS)
def test_cuda_gives_the_cpu_result_deterministically(kind):
    make, options = KINDS[kind]
    inputs = make(0)
    torch.use_deterministic_algorithms(True)
    try:
        metric = fed(*inputs, device="cuda", **options)
        assert metric.compute()["map"].is_cuda
        assert metric.evaluate().scalars() == pytest.approx(
            evaluate(*inputs, **options).scalars(), abs=1e-12
        )
    finally:
        torch.use_deterministic_algorithms(False)


@needs_gpu
def test_update_does_not_synchronize_cuda():
    preds, targets = scene(0)
    inputs = to_device(preds, "cuda"), to_device(with_ids(targets, list(torch.arange(12))), "cuda")
    metric = MeanAveragePrecision()
    torch.cuda.set_sync_debug_mode("error")
    try:
        metric.update(*inputs)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert metric.evaluate().image_ids == list(range(12))
