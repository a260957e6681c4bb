"""The worst images and the suspect annotations, on their pictures."""

import base64
import io

import numpy as np
import pytest
import torch
from PIL import Image
from support.references import as_coco
from support.scenes import (
    keypoint_scene,
    mask_scene,
    pred,
    rotated_scene,
    scene,
    target,
    with_ids,
)

from torchmap import analysis, evaluate
from torchmap.cli.arguments import main
from torchmap.errors import InputError, TorchmapWarning
from torchmap.report.resizing import looks_resized

NAMES = ["RBC", "WBC"]
FOUND, CONFUSED = [10, 10, 60, 60], [300, 200, 360, 260]
MISSED, STRAY = [500, 400, 510, 410], [100, 300, 150, 350]


def blank_pictures(folder, count, size=(220, 220)):
    for number in range(count):
        Image.new("RGB", size, "grey").save(folder / f"{number}.png")
    return folder


def one_of_each(folder, scale=(1, 1)):
    """An image with each outcome. Its picture is white where the confused target is."""
    picture = Image.new("RGB", (640, 480))
    picture.paste("white", CONFUSED)
    picture.save(folder / "smear.png")
    sides = (
        pred([FOUND, CONFUSED, STRAY], [0.7, 0.9, 0.8], [0, 1, 0]),
        target([FOUND, CONFUSED, MISSED], [0, 0, 1]),
    )
    preds, targets = ([s | {"boxes": s["boxes"] * torch.tensor(scale * 2)}] for s in sides)
    return evaluate(preds, with_ids(targets, ["smear"]), class_names=NAMES)


def embedded(drawing):
    source = drawing.locator("> image").get_attribute("href").partition(",")[2]
    return Image.open(io.BytesIO(base64.b64decode(source)))


def bounds(shape):
    text = shape.locator("polygon").last.get_attribute("points")
    points = np.array(text.split(","), float).reshape(-1, 2)
    return [*points.min(0), *points.max(0)]


@pytest.mark.parametrize(
    "inputs, options",
    [
        (scene(0), {}),
        (scene(0), {"average": "micro"}),
        (mask_scene(0, keep_boxes=True), {"iou_type": "segm"}),
        (keypoint_scene(0, boxes=False), {"iou_type": "keypoints"}),
        (rotated_scene(0), {"box_format": "cxcywhr"}),
    ],
)
def test_the_marks_are_the_matches(show, tmp_path, inputs, options):
    result = evaluate(*inputs, **options)
    page = show(result, blank_pictures(tmp_path, 12), image_size=(220, 220))
    confidence, confused = analysis.best_f1(result).confidence, 0
    rows = analysis.matches(result, confidence=confidence)
    for figure in page.locator("#worst figure").all():
        image_id = int(figure.locator("b").inner_text().removesuffix(".png"))
        outcomes = rows["outcome"][rows["image_id"] == image_id].tolist()
        for outcome, kinds in {"TP": ".TP", "FP": ".FP, .confused", "FN": ".FN, .confused"}.items():
            assert figure.locator(kinds).count() == outcomes.count(outcome)
        confused += figure.locator(".confused").count()
    mistakes = analysis.confusion_matrix(result, confidence).mistakes()["count"].sum()
    assert confused == (0 if "average" in options else mistakes)
    assert page.locator("#worst figure").count() == len(result.image_ids)


def test_only_the_chosen_mark_has_a_label(show, tmp_path):
    page = show(one_of_each(tmp_path), tmp_path)
    assert page.locator(".drawing text").count() == 0
    page.click("#worst figure button")
    assert page.inner_text("#viewed-file") == "smear.png" and not page.is_visible("#label")
    entries = page.locator("#marks button > span")
    assert entries.all_inner_texts() == ["RBC taken for WBC", "RBC", "WBC", "RBC"]
    page.click("#marks [data-kind=FN]")
    assert page.inner_text("#label") == "missed: WBC"
    assert bounds(page.locator("#canvas .chosen")) == MISSED
    page.click("#canvas .confused")
    assert (
        page.inner_text("#label") == page.inner_text("#marks .chosen span") == "RBC taken for WBC"
    )
    page.uncheck("#viewer [value=TP]")
    assert entries.count() == 3 and not page.locator("g.TP:visible").count()
    assert not page.is_checked("#worst [value=TP]")


def test_enlarging_enlarges_on_a_phone(show, tmp_path):
    page = show(one_of_each(tmp_path), tmp_path)
    page.set_viewport_size({"width": 390, "height": 800})
    widths = [page.locator("#worst image").bounding_box()["width"]]
    for control in ("#worst figure button", "#zoom-in"):
        page.click(control)
        widths.append(page.locator("#canvas image").bounding_box()["width"])
    assert widths[1] >= 2 * widths[0] and widths[2] >= 2 * widths[1]
    page.click("#marks [data-kind=FN]")
    stage = page.locator("#stage").bounding_box()
    for part in ("#canvas .chosen", "#label"):
        box = page.locator(part).bounding_box()
        for start, side in (("x", "width"), ("y", "height")):
            assert 0 <= box[start] - stage[start] <= stage[side] - box[side] and box[side] > 15


def test_suspect_annotations_are_crops(show, tmp_path):
    page = show(result := one_of_each(tmp_path), tmp_path)
    mislabelled, missing = page.locator("#suspects figure").all()
    assert "Annotated as RBC; the model says WBC" in mislabelled.inner_text()
    assert bounds(mislabelled.locator(".annotation")) == CONFUSED
    assert bounds(missing.locator(".suggestion")) == STRAY
    assert not missing.locator(".annotation").count()
    drawing = mislabelled.locator("svg")
    left, top, width, _ = map(float, drawing.get_attribute("viewBox").split())
    white = embedded(drawing).convert("L").point(lambda value: value > 127).getbbox()
    assert width < 200 and np.add(white, [left, top] * 2).tolist() == CONFUSED
    assert "(300, 200) to (360, 260)" in show(result).inner_text("#suspects")


def test_a_crop_follows_the_orientation_of_a_large_photograph(show, tmp_path):
    box = [2000, 200, 2800, 1000]
    picture = Image.new("RGB", (3000, 4000))
    picture.paste("white", box)
    (exif := Image.Exif())[274] = 6
    picture.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "0.jpg", exif=exif)
    page = show(evaluate([pred([box], [0.9], [1])], [target([box])]), tmp_path)
    for drawing in page.locator(".drawing").all():
        left, top, width, _ = map(float, drawing.get_attribute("viewBox").split())
        shown = embedded(drawing).convert("L").point(lambda value: value > 127)
        white = np.multiply(shown.getbbox(), width / shown.width) + [left, top] * 2
        assert white == pytest.approx(box, abs=4)
    assert page.locator(".drawing").count() == 2


def test_detections_without_a_place_are_still_listed(show, tmp_path):
    boxes = [[0, 0, torch.nan, 9], [0, 0, torch.inf, 9], [9, 9, 0, 0], [900, 900, 999, 999], FOUND]
    with pytest.warns(TorchmapWarning):
        result = evaluate([pred(boxes, [0.9, 0.9, 0.9, torch.inf, 0.5])], [target([FOUND])])
    page = show(result, blank_pictures(tmp_path, 1))
    page.click("#worst figure button")
    for entry in page.locator("#marks button").all():
        entry.click()
    assert page.locator("#marks [data-kind=FP]").count() == 4


def test_masks_from_files_on_resized_16_bit_pictures(show, tmp_path):
    dataset, results = as_coco(*mask_scene(1))
    for image in dataset["images"]:
        image |= {"width": 150, "height": 130}
        ramp = np.linspace(300, 4000, 65 * 75).reshape(65, 75).astype(np.uint16)
        Image.fromarray(ramp).save(tmp_path / f"{image['id']}.png")
    figure = show(evaluate(results, dataset, iou_type="segm"), tmp_path).locator("figure").first
    assert figure.locator("mask").count() == figure.locator("g").count() > 0
    assert max(max(bounds(shape)) for shape in figure.locator("g").all()) <= 75
    assert 100 < np.mean(embedded(figure.locator("svg"))) < 155


@pytest.mark.parametrize("frame, stated", [((320, 320), (320, 320)), ((1, 1), None)])
def test_a_resized_frame_is_drawn_on_the_whole_picture(show, tmp_path, frame, stated):
    result = one_of_each(tmp_path, (frame[0] / 640, frame[1] / 480))
    page = show(result, tmp_path, image_size=stated)
    assert bounds(page.locator("#worst g.FN")) == MISSED


def test_the_command_takes_the_size_of_a_resized_frame(visit, tmp_path, monkeypatch):
    monkeypatch.chdir(blank_pictures(tmp_path, 1, (640, 480)))
    for side, line in {"gt": "cell 80 80 160 160", "dt": "cell 0.9 80 80 160 160"}.items():
        (tmp_path / side).mkdir()
        (tmp_path / side / "0.txt").write_text(line)
    flags = "--box-format xyxy --images . --image-size 320x320 --report out.html"
    assert main(f"-g gt -d dt {flags}".split()) == 0
    assert bounds(visit(tmp_path / "out.html").locator("g.TP")) == [160, 120, 320, 240]


def spread(rng, images, low=0.0, high=1.0, objects=6):
    """Boxes with their centres between `low` and `high`, as fractions of the picture."""
    centres = rng.uniform(low, high, (images, objects, 2))
    reach = rng.uniform(0.02, 0.15, centres.shape)
    return np.concatenate([centres - reach, centres + reach], 2)


def test_a_resized_frame_is_noticed(show, tmp_path):
    boxes = 320 * spread(np.random.default_rng(0), 10).clip(0, 1)
    result = evaluate([pred([], [])] * 10, [target(image.tolist()) for image in boxes])
    with pytest.warns(TorchmapWarning, match=r"320 x 320.*image_size="):
        page = show(result, blank_pictures(tmp_path, 10, (640, 480)))
    assert "image_size=" in page.inner_text("#worst .warning")
    assert not show(result, tmp_path, image_size=(320, 320)).locator(".warning").count()


@pytest.mark.parametrize("scale", [(0.33, 0.6), (0.65, 0.87), (1, 1.33), (0.8, 1.25), (2, 2)])
def test_frames_of_many_sizes_are_noticed(scale):
    rng = np.random.default_rng(0)
    assert all(looks_resized(list(spread(rng, 30).clip(0, 1) * (scale * 2))) for _ in range(20))


@pytest.mark.parametrize("images", [1, 3, 10, 200])
def test_objects_that_keep_to_a_part_of_the_picture_raise_no_alarm(images):
    rng = np.random.default_rng(0)
    for low, high in [(0, 1), (0.3, 0.7), ((0, 0), (1, 0.5)), ((0, 0.5), (0.5, 1)), (0.5, 1)]:
        for objects in (1, 6):
            sets = (spread(rng, images, low, high, objects) for _ in range(50))
            assert not any(
                looks_resized(list(b)) or looks_resized(list(b.clip(0, 1))) for b in sets
            )


def test_images_without_a_picture_are_listed(show, tmp_path):
    with pytest.warns(TorchmapWarning, match="no picture named after"):
        page = show(evaluate(*scene(0)), blank_pictures(tmp_path, 5), image_size=(220, 220))
    assert page.locator("#worst figure").count() == 5
    assert page.locator("#worst tbody tr").count() == 7


@pytest.mark.parametrize("size", [640, (640,), (0, 480), "640x480"])
def test_a_bad_image_size_is_refused(tmp_path, size):
    with pytest.raises(InputError, match="image_size"):
        one_of_each(tmp_path).report(tmp_path / "report.html", tmp_path, image_size=size)


def test_3d_boxes_have_a_report_without_pictures(show, tmp_path):
    boxes = np.array([[0, 0, 0, 9, 9, 9], [20, 20, 20, 30, 30, 31]])
    preds = [{"boxes": boxes, "scores": [0.9, 0.8], "labels": [0, 0]}]
    result = evaluate(preds, [{"boxes": boxes[:1], "labels": [0]}], box_format="xyzxyz")
    assert "(20, 20, 20) to (30, 30, 31)" in show(result).inner_text("#suspects")
    with pytest.raises(InputError, match=r"3D boxes.*images="):
        result.report(tmp_path / "other.html", tmp_path)
