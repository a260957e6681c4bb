"""The metric as a torchmetrics user knows it."""

import copy
import doctest
import io
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import torchmetrics
import torchmetrics.detection
from support.references import as_coco
from support.scenes import (
    Counting,
    assert_same,
    fed,
    mask_scene,
    padded,
    pred,
    scene,
    target,
    to_device,
    with_ids,
)

import torchmap.metric
from torchmap import InputError, MeanAveragePrecision, TorchmapWarning, adapters, evaluate

STORED = Path(__file__).parent / "stored"


def test_docstring_example():
    outcome = doctest.testmod(torchmap.metric)
    assert outcome.attempted and not outcome.failed


def test_compute_holds_twelve_float32_scalars():
    result = fed(*scene(0)).compute()
    assert len(result) == 12
    assert {(value.dtype, value.ndim) for value in result.values()} == {(torch.float32, 0)}


@pytest.mark.parametrize("average", ["macro", "micro"])
def test_every_key_agrees_with_torchmetrics(average):
    if average == "micro":
        pytest.importorskip("torchmetrics", "1.9")  # 1.6 gives its one class several columns
    preds, targets = scene(0)
    grids = np.linspace(0.5, 0.95, 10).tolist(), np.linspace(0, 1, 101).tolist()
    arguments = "xyxy", "bbox", *grids, [1, 10, 100], True, True, average, "pycocotools"
    ours, theirs = (
        kind(*arguments)(preds, targets)
        for kind in (MeanAveragePrecision, torchmetrics.detection.MeanAveragePrecision)
    )
    for cell, matrix in theirs.pop("ious").items():
        np.testing.assert_array_equal(ours["ious"][cell], matrix)
    for key, value in theirs.items():
        np.testing.assert_allclose(ours[key], value, atol=1e-6, err_msg=key)
        assert ours[key].shape == value.shape


def test_per_class_results_are_vectors_even_for_one_class():
    result = fed(*scene(0, classes=1), class_metrics=True).compute()
    for key in ("classes", "map_per_class", "map_50_per_class", "mar_100_per_class"):
        assert result[key].shape == (1,)
    assert result["map_50_per_class"][0] == result["map_50"]


def test_forward_scores_the_batch_and_accumulates():
    preds, targets = scene(1)
    metric = MeanAveragePrecision()
    for part in (slice(0, 6), slice(6, 12)):
        assert metric(preds[part], targets[part]) == fed(preds[part], targets[part]).compute()
    with pytest.raises(InputError, match="finite"):
        metric([pred([], [])], [target([[0, 0, 9, torch.nan]])])
    assert_same(metric.evaluate(), evaluate(preds, targets))


def test_compute_between_updates_and_after_reset():
    preds, targets = scene(1)
    metric = fed(preds[:5], targets[:5])
    early = metric.evaluate()
    metric.update(preds[5:], targets[5:])
    assert_same(metric.evaluate(), evaluate(preds, targets))
    metric.reset()
    assert_same(early, evaluate(preds[:5], targets[:5]))
    with pytest.warns(TorchmapWarning, match="no images"):
        assert set(map(float, metric.compute().values())) == {-1}


def test_merge_state():
    preds, targets = scene(2)
    for form in (lambda m: m, lambda m: m.metric_state):
        metric = fed(preds[:5], targets[:5])
        metric.merge_state(form(fed(preds[5:], targets[5:])))
        metric.merge_state(form(MeanAveragePrecision()))
        assert_same(metric.evaluate(), evaluate(preds, targets))
    with pytest.raises(InputError, match="box_format='xywh'"):
        metric.merge_state(MeanAveragePrecision("xywh"))


def test_copies_are_whole_and_independent():
    preds, targets = scene(2)
    metric = fed(preds[:5], targets[:5])
    for twin in (copy.deepcopy(metric), pickle.loads(pickle.dumps(metric)), metric.clone()):
        twin.update(preds[5:], targets[5:])
        assert_same(twin.evaluate(), evaluate(preds, targets))
    assert_same(metric.evaluate(), evaluate(preds[:5], targets[:5]))
    assert_same(pickle.loads(pickle.dumps(metric.evaluate())), metric.evaluate())


def test_state_dict_inside_a_model():
    model = torch.nn.ModuleDict({"metric": fed(*scene(2))})
    assert not model.state_dict()
    model["metric"].persistent(True)
    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    other = torch.nn.ModuleDict({"metric": fed(*scene(3))})
    other["metric"].compute()
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert other["metric"].compute() == model["metric"].compute()


def test_a_newer_or_damaged_state_is_refused():
    metric, stored = fed(*scene(0)), fed(*scene(1)).metric_state
    header = bytes(stored["header"].numpy()).replace(b'"torchmap":2', b'"torchmap":9')
    with pytest.raises(InputError, match="version 9"):
        metric.merge_state(stored | {"header": torch.tensor(list(header), dtype=torch.uint8)})
    with pytest.raises(InputError, match="not a whole"):
        metric.merge_state(stored | {"targets.labels": stored["targets.labels"][1:]})
    assert_same(metric.evaluate(), evaluate(*scene(0)))


def test_casting_a_parent_module_leaves_the_state():
    preds, targets = scene(0, ties=False)
    metric = fed(preds, targets)
    torch.nn.Sequential(metric).to(torch.bfloat16).half()
    assert_same(metric.evaluate(), evaluate(preds, targets))
    assert metric.to("meta").metric_state["detections.boxes"].is_meta


def test_a_collection_keeps_unlike_metrics_apart():
    preds, targets = scene(0)

    def collection(**options):
        members = {
            "raw": MeanAveragePrecision(),
            "nms": MeanAveragePrecision(nms_iou_threshold=0.3),
        }
        both = torchmetrics.MetricCollection(members, **options)
        both.update([pred([], [])], [target([])])
        both.update(preds, targets)
        return both.compute()

    result = collection()
    assert result["raw_map"] == fed(preds, targets).compute()["map"]
    assert (
        result["nms_map"]
        == fed(preds, targets, nms_iou_threshold=0.3).compute()["map"]
        != result["raw_map"]
    )
    with pytest.raises(InputError, match="compute_groups"):
        collection(compute_groups=[["raw", "nms"]])


def test_state_takes_at_most_32_bytes_a_detection():
    preds, targets = scene(0, images=50, objects=14, detections=200)
    size = sum(value.nbytes for value in fed(preds, targets).metric_state.values())
    assert size <= 32 * sum(len(p["labels"]) for p in preds)


def test_plot():
    metric = fed(*scene(0), class_metrics=True)
    for value in (None, [metric.compute()] * 2):
        _, ax = metric.plot(value)
        assert len(ax.lines) == 12


def test_printing_spells_out_control_characters():
    text = str(evaluate(*scene(0), class_metrics=True, class_names=["a\x1b[2J", "b", "c"]))
    assert "COCO rules: bbox, IoU 0.50:0.95" in text
    assert "a\\x1b[2J" in text and "\x1b" not in text


def test_forward_goes_through_a_subclass():
    class Confident(MeanAveragePrecision):
        def update(self, preds, target, least):
            kept = [{k: v[p["scores"] >= least] for k, v in p.items()} for p in preds]
            super().update(kept, target)

        def compute(self):
            return super().compute()["map"]

    metric, expected = Confident(), fed(*scene(0), score_threshold=0.5).compute()["map"]
    assert metric(*scene(0), least=0.5) == expected == metric.compute()


def test_a_collection_cannot_lose_later_batches():
    metrics = {"a": MeanAveragePrecision(), "b": MeanAveragePrecision()}
    collection = torchmetrics.MetricCollection(metrics, compute_groups=[["a", "b"]])
    collection(*scene(0))
    collection.update(*scene(1))
    with pytest.raises(InputError, match="compute_groups=False"):
        collection.compute()


def test_an_unknown_option_is_named():
    with pytest.raises(InputError, match="no option 'nms'"):
        evaluate(*scene(0), nms=0.5)


VECTORS = ("classes", "map_per_class", "mar_100_per_class")


@pytest.mark.parametrize("class_metrics", [False, True])
@pytest.mark.parametrize("average", ["macro", "micro"])
def test_the_vectors_answer_even_where_they_are_not_listed(class_metrics, average):
    result = fed(*scene(0), class_metrics=class_metrics, average=average).compute()
    theirs = torchmetrics.detection.MeanAveragePrecision(class_metrics=True)(*scene(0))
    assert result.keys() == (theirs.keys() if class_metrics else theirs.keys() - set(VECTORS))
    for twin in (result.copy(), copy.deepcopy(result), result):
        assert twin["classes"].tolist() == [0, 1, 2] and len(twin.get("map_50_per_class")) == 3
        twin.pop(VECTORS[0]), twin.pop(VECTORS[1])
        del twin[VECTORS[2]]
        assert len([value.item() for value in twin.values()]) == 12
        assert twin.get("classes") is None
    torch.save(result, file := io.BytesIO())
    assert torch.load(io.BytesIO(file.getvalue()), weights_only=True) == result


@pytest.mark.parametrize(
    "name, value",
    [
        ("iou_thresholds", [0.5]),
        ("max_detection_thresholds", [1, 2, 30]),
        ("average", "micro"),
        ("class_metrics", True),
        ("interpolation", "11-point"),
    ],
)
def test_options_can_be_read_and_assigned(name, value):
    stored = pickle.loads((STORED / "metric_1.pickle").read_bytes())
    preds, targets = scene(7)
    for metric in (fed(preds, with_ids(targets)), stored):
        setattr(metric, name, value)
        assert getattr(metric, name) == value
        assert str(metric.compute()) == str(fed(preds, targets, **{name: value}).compute())


def test_no_change_of_an_option_is_ignored():
    metric = fed(*scene(0))
    metric.max_detection_thresholds[-1] = 300
    assert "mar_300" in metric.compute()
    with pytest.raises(InputError, match="iou_thresholds"):
        metric.iou_thresholds = [50]
    with pytest.raises(InputError, match=r"box_format.*reset\(\)"):
        metric.box_format = "xywh"
    metric.reset()
    metric.box_format = "xywh"
    assert (metric.box_format, metric.max_detection_thresholds) == ("xywh", [1, 10, 300])


def test_a_change_inside_a_dict_takes_effect():
    metric = fed(*scene(0), class_names={0: "a", 2: "c"}, class_hierarchy={0: [1]})
    metric.area_ranges["tiny"] = (0, 256)
    metric.class_names.update({1: "b"})
    metric.class_hierarchy[0].append(2)
    metric.iou_thresholds.sort(reverse=True)
    names = ("area_ranges", "iou_thresholds")
    options = {name: copy.deepcopy(getattr(metric, name)) for name in names}
    assert type(options["area_ranges"]) is dict and options["iou_thresholds"][0] == 0.95
    expected = evaluate(*scene(0), class_hierarchy={0: [1, 2]}, **options)
    assert_same(metric.evaluate(), expected)
    assert "map_tiny" in metric.compute() and metric.evaluate().class_names == ["a", "b", "c"]


def test_a_subclass_keeps_state_of_its_own():
    metric, twin = Counting(), Counting()
    assert [metric(*scene(seed))["images"] for seed in (0, 1)] == [12, 12]
    with pytest.raises(InputError, match="finite"):
        metric([pred([], [])], [target([[0, 0, 9, torch.nan]])])
    metric.persistent(True)
    twin.load_state_dict(metric.state_dict())
    twin.merge_state(pickle.loads(pickle.dumps(metric)))
    assert (metric.compute()["images"], twin.compute()["images"]) == (24, 48)
    metric.reset()
    assert metric.images == 0


def test_the_private_names_of_the_base_class_still_exist():
    base = torchmetrics.MeanMetric()
    hooks = "_wrap_update _wrap_compute _apply _save_to_state_dict _load_from_state_dict"
    used = "_reduce_states _plot _defaults _update_count _forward_cache _is_synced"
    assert [name for name in f"{hooks} {used}".split() if not hasattr(base, name)] == []
    assert all(hasattr(method, "__wrapped__") for method in (base.update, base.compute))


def test_threads_lose_no_image():
    preds, targets = scene(0, images=240, ties=False)
    metric = MeanAveragePrecision()

    def work(i):
        (metric if i % 8 else metric.update)(preds[i : i + 4], targets[i : i + 4])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(0, 240, 4)))
    assert len(metric.evaluate().image_ids) == 240
    assert metric.evaluate().scalars() == pytest.approx(evaluate(preds, targets).scalars())


@pytest.mark.parametrize("form", [list, padded])
def test_nothing_enters_a_compiled_graph(form):
    preds, targets = scene(0)
    metric, other, graphs = MeanAveragePrecision(), MeanAveragePrecision(), []

    @torch.compile(backend=lambda graph, inputs: graphs.append(graph) or graph)
    def step(preds, targets, rows):
        metric.update(preds, targets)
        return other(adapters.ultralytics_preds(rows), [{"image_id": 0}])

    for i in range(0, 12, 4):
        step(form(preds[i : i + 4]), form(targets[i : i + 4]), torch.full((1, 2, 6), 5.0))
    assert_same(metric.evaluate(), evaluate(preds, targets))
    assert not graphs


def test_ranks_outside_torch_distributed_are_refused():
    with pytest.raises(InputError, match="XLA"):
        fed(*scene(0), distributed_available_fn=lambda: True).compute()


def test_a_state_that_lacks_a_column_or_points_outside_is_refused():
    metric = fed(*mask_scene(0, keep_boxes=True), iou_type=("bbox", "segm"))
    stored = metric.metric_state
    damaged = [{k: v for k, v in stored.items() if k != key} for key in stored]
    damaged += [stored | {k: stored[k] + 999} for k in stored if k.startswith("mask_overlaps.de")]
    damaged += [stored | {"targets.boxes": stored["targets.boxes"][:, :3]}]
    for state in damaged:
        with pytest.raises(InputError, match="damaged"):
            metric.merge_state(state)
    released = torch.load(STORED / "state_dict_1.pt", weights_only=True)
    del released["state.detections.boxes"]
    with pytest.raises(InputError, match=r"lacks detections\.boxes"):
        MeanAveragePrecision().load_state_dict(released)


@pytest.mark.parametrize("size", [1, 3])
def test_batches_that_stop_being_alike(size, device):
    preds, targets = (to_device(side, device) for side in scene(4, images=60))
    targets = with_ids(targets)
    odd = {
        9: lambda image: {"boxes": image["boxes"].double().requires_grad_()},
        18: lambda image: {"labels": image["labels"].int()},
        27: lambda image: {"area": image["labels"] * 0 + 5},
        36: lambda image: {"labels": image["labels"].tolist()},
    }
    for index, change in odd.items():
        targets[index] |= change(targets[index])
    metric, expected = MeanAveragePrecision(), evaluate(preds, targets)
    for start in range(0, 60, size):
        given = [
            {key: value.clone() for key, value in p.items()} for p in preds[start : start + size]
        ]
        metric.update(given, targets[start : start + size])
        given[0]["scores"] = torch.cat([given[0]["scores"].zero_(), preds[1]["scores"].new_ones(1)])
        with pytest.raises(InputError, match="scores"):
            metric.update(given, targets[start : start + size])
    assert_same(metric.evaluate(), expected)


@pytest.mark.parametrize("size", [1, 2])
def test_alike_batches_keep_every_bit(size):
    """Strided and empty tensors, and a first batch of mixed types."""
    preds, targets = scene(5, images=12)
    preds = [
        p | {"boxes": p["boxes"].T.contiguous().T, "scores": p["scores"].half()} for p in preds
    ]
    preds[1] |= {"scores": preds[1]["scores"].double() + 1e-9}
    preds[6:8] = [{key: value[:0] for key, value in p.items()} for p in preds[6:8]]
    held = fed(preds, targets, size).evaluate().inputs.detections
    for key in ("boxes", "scores", "labels"):
        assert getattr(held, key).tolist() == [row for p in preds for row in p[key].tolist()]


@pytest.mark.parametrize("size", [1, 3])
def test_alike_batches_beside_an_annotation_file(size, device):
    preds, targets = scene(4, images=30)
    dataset, expected = as_coco(preds, targets)[0], evaluate(preds, targets)
    preds = with_ids(to_device(preds, device), range(30))[::-1]
    preds[9] |= {"labels": preds[9]["labels"].int()}
    metric = MeanAveragePrecision(ground_truth=dataset)
    for start in range(0, 30, size):
        metric.update(batch := preds[start : start + size])
        with pytest.raises(InputError, match="no image with the id or name 77"):
            metric.update([*batch[1:], batch[0] | {"image_id": 77}])
    assert metric.evaluate().scalars() == pytest.approx(expected.scalars(), nan_ok=True)
