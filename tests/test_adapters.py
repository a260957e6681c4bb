from importlib import import_module

import pytest
import torch
import transformers
from PIL import Image
from support.second_device import NAME, SecondDevice
from torch.utils._pytree import tree_leaves, tree_map_only
from torchvision.ops import box_convert
from torchvision.transforms import v2
from torchvision.tv_tensors import BoundingBoxes

from torchmap import InputError, TorchmapWarning, adapters, evaluate
from torchmap.adapters.families import FAMILIES

BOXES = torch.tensor([[[0.5, 0.5, 0.5, 0.25], [0.25, 0.25, 0.125, 0.125]]])
PIXELS = [[100, 75, 300, 125], [75, 37.5, 125, 62.5]]  # on an image 200 high and 400 wide


def test_huggingface_softmax_leaves_out_the_last_class():
    outputs = {"logits": torch.tensor([[[1.0, 3, 4], [6, 1, 1]]]).log(), "pred_boxes": BOXES}
    preds = adapters.huggingface_preds(outputs, [torch.tensor([200, 400])], activation="softmax")
    assert preds["boxes"].tolist() == [PIXELS] and preds["labels"].tolist() == [[1, 0]]
    assert preds["scores"][0].tolist() == pytest.approx([3 / 8, 6 / 8])


def test_huggingface_sigmoid_takes_the_best_pairs():
    outputs = {"logits": torch.tensor([[[0.1, 0.7], [0.8, 0.9]]]).logit(), "pred_boxes": BOXES}
    preds = adapters.huggingface_preds(outputs, (200, 400), activation="sigmoid", top_k=3)
    assert preds["boxes"].tolist() == [[PIXELS[1], PIXELS[1], PIXELS[0]]]
    assert preds["labels"].tolist() == [[1, 0, 1]]


def test_huggingface_targets_return_to_the_original_size():
    label = {
        "boxes": BOXES[0],
        "class_labels": torch.tensor([1, 0]),
        "area": torch.tensor([400, 40]),
    }
    label |= {
        "orig_size": torch.tensor([200, 400]),
        "size": torch.tensor([400, 800]),
        "image_id": torch.tensor([9]),
    }
    (target,) = adapters.huggingface_targets([label])
    assert target["boxes"].tolist() == PIXELS and target["area"].tolist() == [100, 10]
    with pytest.raises(InputError, match="orig_size"):
        adapters.huggingface_targets([{"boxes": BOXES[0], "class_labels": [1, 0]}])


def test_ultralytics_rows_and_flat_targets():
    flat = torch.cat([torch.tensor([[2.0, 7], [0, 3]]), BOXES[0]], 1)
    rows = [[[*PIXELS[1], 0.9, 3]], [], [[*PIXELS[0], 0.8, 7]], []]
    preds = adapters.ultralytics_preds([torch.tensor(image) for image in rows])
    for form in (flat, {"batch_idx": flat[:, 0], "cls": flat[:, 1:2], "bboxes": flat[:, 2:]}):
        targets = adapters.ultralytics_targets(form, (200, 400), batch_size=4)
        assert [t["boxes"].tolist() for t in targets] == [[PIXELS[1]], [], [PIXELS[0]], []]
        assert evaluate(preds, targets).scalars()["map"] == 1
    with pytest.raises(InputError, match="batch of 2"):
        adapters.ultralytics_targets(flat, (200, 400), batch_size=2)
    with pytest.raises(InputError, match=r"\(N, 6\)"):
        adapters.ultralytics_preds([torch.zeros(3, 7)])


SQUARE = {"max_height": 320, "max_width": 320}
PROCESSORS = {
    "DetrImageProcessor": {},
    "DetrImageProcessorPil": {"size": SQUARE, "pad_size": {"height": 320, "width": 320}},
    "YolosImageProcessor": {},
    "DeformableDetrImageProcessor": {"do_resize": False},
    "RTDetrImageProcessor": {},
}
SIZES, XYWH = [(333, 500), (640, 427)], [[40.0, 50, 200, 100], [300, 200, 50, 90]]
CORNERS = torch.tensor([[40.0, 50, 240, 150], [300, 200, 350, 290]])


@pytest.mark.parametrize("name", PROCESSORS)
def test_real_processors_padded_or_stretched(name):
    processor = getattr(transformers, name)(**PROCESSORS[name])
    objects = [{"bbox": box, "category_id": 1, "area": box[2] * box[3]} for box in XYWH]
    inputs = processor(
        [Image.new("RGB", size[::-1]) for size in SIZES],
        [{"image_id": i, "annotations": objects} for i in range(2)],
        return_tensors="pt",
    )
    labels = inputs["labels"]
    hints = [{"processor": processor}]
    hints += [{"pixel_mask": inputs["pixel_mask"]}] if "pixel_mask" in inputs else []
    for hint in hints:
        for target in adapters.huggingface_targets(labels, **hint):
            torch.testing.assert_close(target["boxes"], CORNERS, atol=1e-3, rtol=0)
            assert target["area"].tolist() == pytest.approx([20_000, 4_500], rel=1e-4)
        learnt = torch.stack([label["boxes"] for label in labels])
        outputs = {"logits": torch.ones(2, 2, 2), "pred_boxes": learnt}
        canvases = adapters.huggingface_canvases(labels, **hint)
        preds = adapters.huggingface_preds(outputs, canvases, activation="softmax")
        torch.testing.assert_close(preds["boxes"], CORNERS.expand(2, 2, 4), atol=1e-3, rtol=0)
    with pytest.raises(InputError, match="padded or stretched"):
        adapters.huggingface_targets(labels)


# Each family's module in transformers, and the family whose processor its checkpoints use
MODELS = {
    "Detr": ("detr", "Detr"),
    "TableTransformer": ("table_transformer", "Detr"),
    "Yolos": ("yolos", "Yolos"),
    "ConditionalDetr": ("conditional_detr", "ConditionalDetr"),
    "DabDetr": ("dab_detr", "ConditionalDetr"),
    "DeformableDetr": ("deformable_detr", "DeformableDetr"),
    "LwDetr": ("lw_detr", "DeformableDetr"),
    "Deimv2": ("deimv2", "RTDetr"),
    "DFine": ("d_fine", "RTDetr"),
    "RfDetr": ("rf_detr", "RfDetr"),
    "RTDetr": ("rt_detr", "RTDetr"),
    "RTDetrV2": ("rt_detr_v2", "RTDetr"),
    "OwlViT": ("owlvit", "OwlViT"),
    "Owlv2": ("owlv2", "Owlv2"),
}
HEADS = {
    key: torch.rand(2, 300, width, generator=torch.Generator().manual_seed(width))
    for key, width in (("logits", 7), ("pred_boxes", 4))
}


def output_class(family, module):
    models = import_module(f"transformers.models.{module}.modeling_{module}")
    return getattr(models, f"{family}ObjectDetectionOutput")


def subclass(kind):
    """Its name must not count, though it begins like a family's."""
    return type("DetrLike", (kind,), {"__module__": kind.__module__})


def assert_read_as(preds, expected):
    for key in ("boxes", "scores", "labels"):
        stacked = torch.stack([image[key] for image in expected])
        torch.testing.assert_close(preds[key], stacked, atol=1e-3 if key == "boxes" else 0, rtol=0)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_is_read_as_its_processor_reads_it(family):
    module, processed_as = MODELS[family]
    outputs = output_class(family, module)(**HEADS)
    kind = getattr(transformers, f"{processed_as}ImageProcessor")
    expected = kind().post_process_object_detection(outputs, 0, SIZES)
    assert_read_as(adapters.huggingface_preds(outputs, SIZES), expected)
    outputs.__class__ = subclass(type(outputs))
    assert_read_as(adapters.huggingface_preds(outputs, SIZES), expected)
    for own in (kind, subclass(kind), getattr(transformers, f"{kind.__name__}Pil", kind)):
        assert_read_as(adapters.huggingface_preds(HEADS, SIZES, processor=own()), expected)


@pytest.mark.parametrize("family", ["OwlViT", "Owlv2"])
def test_owls_processor_for_text_and_images(family):
    images = getattr(transformers, f"{family}ImageProcessor")()
    processor = getattr(transformers, f"{family}Processor")(images, transformers.CLIPTokenizer())
    outputs = output_class(family, family.lower())(**HEADS)
    expected = processor.post_process_grounded_object_detection(outputs, 0, SIZES)
    assert_read_as(adapters.huggingface_preds(HEADS, SIZES, processor=processor), expected)


def test_an_unknown_family_is_refused_unless_its_reading_is_stated():
    outputs = output_class("GroundingDino", "grounding_dino")(**HEADS)
    for given, processor, name in [
        (outputs, None, "GroundingDinoObjectDetectionOutput"),
        (HEADS, transformers.GroundingDinoImageProcessor(), "GroundingDinoImageProcessor"),
        (HEADS, None, "dict"),
    ]:
        with pytest.raises(InputError, match=f"{name}.*activation="):
            adapters.huggingface_preds(given, SIZES, processor=processor)
    for activation, family in (("sigmoid", "RTDetr"), ("softmax", "Detr")):
        processor = getattr(transformers, f"{family}ImageProcessor")()
        assert_read_as(
            adapters.huggingface_preds(outputs, SIZES, activation=activation),
            processor.post_process_object_detection(outputs, 0, SIZES),
        )


AREAS = torch.tensor([15_000.0, 3_000])  # of the objects in CORNERS, on an image 333 by 500


def normalized(boxes):
    height, width = boxes.canvas_size
    return box_convert(boxes, "xyxy", "cxcywh") / torch.tensor([width, height] * 2)


def detr_target(size=(800, 1201)):
    """DETR's transforms scale the area, and note the new size as (height, width)."""
    boxes = v2.Resize(size)(BoundingBoxes(CORNERS, format="xyxy", canvas_size=(333, 500)))
    return {
        "boxes": normalized(boxes),
        "labels": torch.tensor([1, 2]),
        "area": AREAS * (size[0] / 333 * size[1] / 500),
        "iscrowd": torch.tensor([0, 1]),
        "image_id": torch.tensor([9]),
        "orig_size": torch.tensor([333, 500]),
        "size": torch.tensor(size),
    }


def rt_detr_target(version, change=lambda boxes: boxes):
    """torchvision's transforms touch only the boxes. Sizes are (width, height)."""
    target = detr_target() | {"area": AREAS, "orig_size": torch.tensor([500, 333])}
    target["boxes"] = BoundingBoxes(CORNERS, format="xyxy", canvas_size=(333, 500))
    target["size"] = target["orig_size"]
    if version == 2:  # and D-FINE
        del target["size"]
    _, target = v2.Resize((640, 704))(Image.new("RGB", (500, 333)), target)
    return target | {"boxes": change(target["boxes"])}


def assert_original(target):
    torch.testing.assert_close(target["boxes"].float(), CORNERS, atol=1e-3, rtol=0)
    torch.testing.assert_close(target["area"], AREAS)
    assert [target[key].tolist() for key in ("labels", "iscrowd", "image_id")] == [
        [1, 2],
        [0, 1],
        [9],
    ]


def test_detr_targets_return_to_the_original_size():
    rows = ("boxes", "labels", "area", "iscrowd")
    background = {key: value[:0] if key in rows else value for key, value in detr_target().items()}
    *full, empty = adapters.detr_targets([detr_target(), detr_target((333, 500)), background])
    for target in full:
        assert_original(target)
    assert empty["boxes"].shape == (0, 4) and adapters.detr_targets([]) == []


@pytest.mark.parametrize("change", [v2.Identity(), v2.ConvertBoundingBoxFormat("xywh"), normalized])
@pytest.mark.parametrize("version", [1, 2])
def test_rt_detr_targets_are_never_taken_for_detrs_silently(version, change):
    targets = [rt_detr_target(version, change)]
    assert_original(*adapters.detr_targets(targets, size_order="wh"))
    is_like_detr = version == 1 and change is normalized
    objects = pytest.warns if is_like_detr else pytest.raises
    with objects(TorchmapWarning if is_like_detr else InputError, match="size_order='wh'"):
        adapters.detr_targets(targets)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"boxes": CORNERS}, r"targets\[1\]\['boxes'\] reach 350.*BoundingBoxes"),
        ({"boxes": torch.zeros(2, 5)}, r"\(N, 4\); got \(2, 5\)"),
        ({"padding": torch.tensor([0, 0, 0, 7])}, "padding.*ground_truth"),
    ],
)
def test_detr_targets_that_cannot_be_read(change, message):
    with pytest.raises(InputError, match=message):
        adapters.detr_targets([detr_target(), detr_target() | change])


class Watched(SecondDevice):
    """Notes the types that reach the device, and the uploads that would wait."""

    def __init__(self):
        super().__init__()
        self.types, self.blocking_uploads = set(), 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = super().__torch_dispatch__(func, types, args, kwargs)
        self.types |= {t.dtype for t in tree_leaves(result) if torch.is_tensor(t) and t.is_meta}
        if func is torch.ops.aten._to_copy.default and args[0].is_cpu and result.is_meta:
            self.blocking_uploads += not kwargs.get("non_blocking")
        return result


TURNED = torch.tensor([[0.5, 0.5, 0.25, 0.125, 0.5], [0.25, 0.5, 0.125, 0.125, 1]])
LABEL = detr_target() | {"class_labels": torch.tensor([1, 2]), "area": torch.tensor([900, 70])}
ON_A_DEVICE = {
    "oriented predictions": lambda up: adapters.ultralytics_preds(
        up([{"bboxes": TURNED, "conf": torch.ones(2), "cls": torch.ones(2)}])
    ),
    "oriented targets": lambda up: adapters.ultralytics_targets(
        up({"bboxes": TURNED, "cls": torch.arange(2), "keypoints": torch.ones(2, 3, 3).long()})
        | {"batch_idx": torch.tensor([1, 0])},
        (200, 400),
        2,
    ),
    "logits": lambda up: adapters.huggingface_preds(up(HEADS), SIZES, activation="sigmoid"),
    "labels and processor": lambda up: adapters.huggingface_targets(
        up([LABEL]), processor=transformers.DetrImageProcessor()
    ),
    "labels and mask": lambda up: adapters.huggingface_targets(
        up([LABEL]), pixel_mask=torch.ones(1, 800, 1201)
    ),
    "DETR": lambda up: adapters.detr_targets([LABEL | up({"boxes": LABEL["boxes"]})]),
    "RT-DETR": lambda up: adapters.detr_targets(up([rt_detr_target(2)]), size_order="wh"),
}


@pytest.mark.parametrize("like_mps", [False, True])
@pytest.mark.parametrize("name", ON_A_DEVICE)
def test_on_a_device_no_upload_waits_and_mps_gets_no_float64(name, like_mps, monkeypatch):
    expected = ON_A_DEVICE[name](lambda inputs: inputs)
    if like_mps:
        monkeypatch.setattr("torchmap.adapters.boxes.device_named", lambda device: "cpu")
    with Watched() as device:
        found = ON_A_DEVICE[name](
            lambda inputs: tree_map_only(
                torch.Tensor, lambda t: t.to(NAME, non_blocking=True), inputs
            )
        )
        found = tree_map_only(torch.Tensor, torch.Tensor.cpu, found)
    torch.testing.assert_close(found, expected)
    assert not like_mps or torch.float64 not in device.types
    assert device.blocking_uploads == 0
