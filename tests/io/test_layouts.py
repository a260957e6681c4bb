"""A known scene, in any layout and with harmless changes, gives the known value."""

import random
import warnings
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from PIL import Image
from support import layouts
from support.folders import NAMES, SIZE, coco_content, file_scene, write_json, write_text
from support.scenes import pred, target

from torchmap import InputError, TorchmapWarning, evaluate
from torchmap.io import read_detections, read_ground_truth, read_names
from torchmap.io.pictures import shown_size

PREDS, TARGETS = file_scene(1, 20)
EXPECTED = pytest.approx(evaluate(PREDS, TARGETS).scalars()["map"], abs=1e-9)


def mean_ap(truth, found, truth_arguments=(), found_arguments=(), **options):
    truth = read_ground_truth(truth, **dict(truth_arguments))
    return evaluate(read_detections(found, **dict(found_arguments)), truth, **options).scalars()[
        "map"
    ]


@pytest.mark.parametrize("write_found", layouts.DETECTIONS)
@pytest.mark.parametrize("write_truth", layouts.GROUND_TRUTH)
def test_any_two_layouts(write_truth, write_found, tmp_path):
    rng = random.Random(write_truth.__name__ + write_found.__name__)
    truth, truth_arguments = write_truth(tmp_path / "gt", TARGETS, rng)
    found, found_arguments = write_found(tmp_path / "dt", PREDS, rng)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*no ground truth")  # a table may omit empty images
        assert mean_ap(truth, found, truth_arguments, found_arguments) == EXPECTED

    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    for file in rng.choices(files, k=3):  # damage gives a result or our own error
        original = file.read_bytes()
        at = rng.randrange(len(original) + 1)
        file.write_bytes(
            original[:at] + rng.choice([b"", b'"', b" x", b"-", b"\n"]) + original[at + 2 :]
        )
        try:
            with warnings.catch_warnings(action="ignore", category=TorchmapWarning):
                assert mean_ap(truth, found, truth_arguments, found_arguments) <= 1
        except InputError as error:
            assert str(tmp_path) in str(error)
        file.write_bytes(original)


def weak_scene(seed, images):
    """Low scores, mostly on nothing or in a wrong class, on boxes that may leave the image."""
    rng, preds, targets = np.random.default_rng(seed), [], []
    for _ in range(images):
        count, guesses = rng.integers(1, 5), rng.integers(1, 9)
        sides = rng.integers(8, rng.choice([60, 300]), (count + guesses, 2))
        corner = rng.integers(0, SIZE - sides)
        boxes = np.hstack([corner, corner + sides])
        found = boxes[rng.integers(0, len(boxes), guesses)] + np.tile(rng.integers(-20, 21, 2), 2)
        labels = rng.integers(0, 3, count + guesses)
        labels[count] = labels[0]
        scores = rng.uniform(0.001, rng.choice([0.05, 0.3]), guesses)
        preds.append(pred(found.tolist(), scores.tolist(), labels[count:].tolist()))
        targets.append(target(boxes[:count].tolist(), labels[:count].tolist()))
    return preds, targets


@pytest.mark.filterwarnings("ignore::torchmap.errors.TorchmapWarning")
@pytest.mark.parametrize("images", [1, 6])
@pytest.mark.parametrize("write_found", layouts.DETECTIONS)
def test_weak_models_and_single_images(write_found, images, tmp_path):
    for seed, write_truth in enumerate(layouts.GROUND_TRUTH):
        rng = random.Random(f"{seed} {images} {write_found.__name__}")
        preds, targets = weak_scene(rng.randrange(1 << 30), images)
        truth, truth_arguments = write_truth(tmp_path / f"gt{seed}", targets, rng)
        found, found_arguments = write_found(tmp_path / f"dt{seed}", preds, rng)
        expected = pytest.approx(evaluate(preds, targets, iou_thresholds=[0.11]).scalars()["map"])
        sides = truth, found, truth_arguments, found_arguments
        try:
            assert mean_ap(*sides, iou_thresholds=[0.11]) == expected
        except InputError as error:  # a lone triangle is also a box with a keypoint
            assert images == 1 and "polygons or keypoints" in str(error)


@pytest.mark.parametrize("first_id", [0, 1])
@pytest.mark.parametrize("seed", range(12))
def test_ids_are_never_misread_on_a_few_images(seed, first_id, tmp_path):
    preds, targets = file_scene(seed, 5)
    results = coco_content(preds, targets)[1]
    for row in results:
        row |= {
            "image_id": f"img{row['image_id']:02}",
            "category_id": row["category_id"] + first_id,
        }
    sides = (
        write_text(tmp_path / "gt", targets, "yolo", None),
        write_json(tmp_path / "dt.json", results),
    )
    expected, size = evaluate(preds, targets).scalars()["map"], {"image_size": (SIZE, SIZE)}
    with warnings.catch_warnings(action="ignore", category=TorchmapWarning):
        with pytest.raises(InputError, match="first_id") if first_id else nullcontext():
            assert mean_ap(*sides, size) == pytest.approx(expected)
        assert mean_ap(*sides, size, {"names": NAMES}) == pytest.approx(expected)
        assert mean_ap(*sides, size, {"first_id": first_id}) == pytest.approx(expected)


def test_no_single_row_decides_the_scale(tmp_path):
    truth, found = (
        write_text(tmp_path / n, s, "yolo", None) for n, s in (("gt", TARGETS), ("dt", PREDS))
    )
    text = (found / "img00.txt").read_text()
    (found / "img00.txt").write_text(text + "0 0.5 0.5 1.33 0.4 0.001")
    assert mean_ap(truth, found) == EXPECTED
    for line, message in (("0 50 50 20 20 0.1", "in pixels"), ("-1 0.5 0.5 0.1 0.1 0.1", "from 0")):
        (found / "img00.txt").write_text(text + line)
        with pytest.raises(InputError, match=rf"img00.txt, line.*{message}"):
            mean_ap(truth, found)


def test_another_box_format_or_size_that_fits_better(tmp_path):
    preds, targets = ([i | {"boxes": i["boxes"] + 150} for i in side] for side in (PREDS, TARGETS))
    dataset, results = coco_content(preds, targets)
    for row in results:
        x, y, width, height = row["bbox"]
        row["bbox"] = [x, y, x + width, y + height]
    sides = write_json(tmp_path / "gt.json", dataset), write_json(tmp_path / "dt.json", results)
    with pytest.raises(InputError, match="format='coco-xyxy'"):
        mean_ap(*sides)
    assert mean_ap(*sides, {}, {"format": "coco-xyxy"}) == EXPECTED

    sides = write_text(tmp_path / "gt", targets, "yolo"), write_text(tmp_path / "dt", preds)
    with pytest.raises(InputError, match="image size is given as"):
        mean_ap(*sides, {"image_size": (300, SIZE)})
    with pytest.warns(TorchmapWarning) as notes:  # a weak model may keep to a corner, too
        mean_ap(*sides, {"image_size": (2 * SIZE, 2 * SIZE)})
    assert any("image size is given as" in str(note.message) for note in notes)

    corner = torch.rand(12, 1, 2, generator=torch.Generator().manual_seed(0)) * 20 + 60
    large = [{"boxes": torch.cat([c, c + 90], 1), "labels": torch.zeros(1).long()} for c in corner]
    found = write_text(tmp_path / "sizes", [i | {"scores": torch.rand(1)} for i in large], "xywh")
    with pytest.raises(InputError, match="format='xywh'"):
        mean_ap(write_text(tmp_path / "large", large), found)


def test_a_column_of_ones_makes_nothing_difficult(tmp_path):
    truth = layouts.per_image(
        tmp_path / "gt", TARGETS, lambda k, *r: layouts.words(NAMES[k], *r[:4], 1)
    )
    with pytest.warns(TorchmapWarning, match="extra 1"):
        value = mean_ap(truth, write_text(tmp_path / "dt", PREDS), protocol="voc")
    assert value == pytest.approx(evaluate(PREDS, TARGETS, protocol="voc").scalars()["map"])


@pytest.mark.parametrize(
    "outline", [[[5, 5], [60, 5], [60, 70]], [[[5, 5], [60, 5], [60, 70]]], [5, 5, 60, 5, 60, 70]]
)
def test_polygons_as_people_write_them(outline):
    row = {"image_id": 1, "category_id": 1, "segmentation": outline}
    dataset = {
        "images": [{"id": 1, "file_name": 7, "width": 99, "height": 99}],
        "annotations": [row],
    }
    results = [row | {"score": 1, "segmentation": [[5, 5, 60, 5, 60, 70]]}]
    assert evaluate(results, dataset, iou_type="segm").scalars()["map"] == 1


def test_shapes_are_scored_as_what_they_are(tmp_path):
    lines = {"gt": "0 .1 .1 .2 .1 .9 .9 .8 .9", "dt": "0 .8 .1 .9 .1 .2 .9 .1 .9 0.7"}  # crossing
    for name, line in lines.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.txt").write_text(line)
    sides = tmp_path / "gt", tmp_path / "dt", {"image_size": (200, 100)}
    assert [mean_ap(*sides), mean_ap(*sides, iou_type="segm")] == [0, 0]
    assert mean_ap(*sides, box_format="xyxy") == 1


def test_names_that_contradict_the_ids_and_label_maps(tmp_path):
    dataset, results = coco_content(PREDS, TARGETS)
    other = dataset | {"annotations": results}
    other["categories"] = [c | {"name": f"other {c['id']}"} for c in dataset["categories"]]
    with pytest.raises(InputError, match="no class in common"):
        evaluate(other, dataset)
    (tmp_path / "names").write_text("0: cat\n1: dog")
    assert read_names(tmp_path / "names") == {0: "cat", 1: "dog"}
    (tmp_path / "names").write_text("item {\n id: 1\n name: 'cat'\n}")
    with pytest.raises(InputError, match="label map"):
        read_names(tmp_path / "names")
    with pytest.raises(InputError, match=r"These are read.*COCO JSON.*CSV"):
        read_ground_truth(tmp_path / "names")


@pytest.mark.parametrize("suffix", ["jpg", "tif", "png"])
def test_a_size_is_turned_once_and_read_from_the_header(suffix, tmp_path, monkeypatch):
    (exif := Image.Exif())[274] = 6
    Image.new("L", (30, 20)).save(tmp_path / f"a.{suffix}", exif=exif)
    Image.new("L", (30, 20)).save(tmp_path / "cut.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "cut.png").read_bytes()[:45])
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert [shown_size(tmp_path / name) for name in (f"a.{suffix}", "cut.png")] == [
        (20, 30),
        (30, 20),
    ]
