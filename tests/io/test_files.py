import json
import random
import unicodedata
import warnings

import pytest
import torch
from PIL import Image
from support.folders import NAMES, SIZE, coco_content, file_scene, write_json, write_text, write_voc
from support.references import as_coco, cocoeval
from support.scenes import fed, keypoint_scene, mask_scene, scene, with_ids

from torchmap import InputError, TorchmapWarning, analysis, evaluate
from torchmap.io import read_detections, read_ground_truth, read_names, write_coco
from torchmap.io.formats import coco_json

PREDS, TARGETS = file_scene()
EXPECTED = pytest.approx(evaluate(PREDS, TARGETS).scalars(), abs=1e-12)


def score(truth, found, truth_options=None, found_options=None, **options):
    truth = read_ground_truth(truth, **truth_options or {})
    return evaluate(read_detections(found, **found_options or {}), truth, **options)


def score_coco(folder, dataset, results, **options):
    return score(
        write_json(folder / "gt.json", dataset), write_json(folder / "dt.json", results), **options
    )


def write(kind, folder, side):
    """One side of the scene in some format: its path, and the options that it needs."""
    dataset, results = coco_content(PREDS, TARGETS)
    if kind == "coco":  # with numbers of its own, so that only names and stems can join it
        content = dataset | {"annotations": results} if side is PREDS else dataset
        for key, entries in (("image_id", "images"), ("category_id", "categories")):
            for row, name in [
                *((r, key) for r in content["annotations"]),
                *((e, "id") for e in content[entries]),
            ]:
                row[name] += 1 + (side is PREDS)
        return write_json(folder.with_suffix(".JSON"), content), {}
    if kind == "voc":
        write_voc(folder, side)
        return folder, {}
    if kind in ("yolo", "cxcywh"):
        return write_text(folder, side, kind, None), {"names": NAMES, "image_size": (SIZE, SIZE)}
    return write_text(folder, side, kind), {"box_format": kind}


@pytest.mark.parametrize("found_kind", ["coco", "xyxy", "xywh", "yolo", "cxcywh"])
@pytest.mark.parametrize("truth_kind", ["coco", "voc", "xyxy", "xywh", "yolo"])
def test_any_two_formats_combine(truth_kind, found_kind, tmp_path):
    (truth, truth_options), (found, options) = (
        write(truth_kind, tmp_path / "gt", TARGETS),
        write(found_kind, tmp_path / "dt", PREDS),
    )
    result = score(truth, found, truth_options, options)
    assert result.scalars() == EXPECTED
    assert sorted(result.class_names) == sorted(NAMES)


SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "tabs": lambda text: text.replace(" ", "\t"),
    "blank lines and spaces": lambda text: "\n" + text.replace("\n", "  \n \n"),
    "no final newline": str.rstrip,
    "decomposed accents": lambda text: unicodedata.normalize("NFD", text),
}


@pytest.mark.parametrize("change", SAVED_AS)
@pytest.mark.parametrize("kind", ["coco", "voc", "xyxy"])
def test_files_as_people_save_them(kind, change, tmp_path):
    truth, _ = write(kind, tmp_path / "gt", TARGETS)
    found = write_text(tmp_path / "dt", PREDS, names=None)
    (found / "classes.txt").write_text("\n".join(NAMES), "utf-8")
    for file in [*tmp_path.glob("*/*"), *tmp_path.glob("*.JSON")]:
        if not (change == "tabs" and file.suffix == ".JSON"):
            file.write_bytes(SAVED_AS[change](file.read_text("utf-8")).encode())
        file.rename(file.with_suffix(file.suffix.upper()))
    (found / "._img00.txt").write_bytes(b"\x00\xff")
    assert score(truth, found).scalars() == EXPECTED


@pytest.mark.parametrize(
    "line",
    [
        "{c} difficult {b}|{c} {b}",
        "{c} {b} difficult|{c} {b}",
        "{c} 1 {b}|{c} 0 {b}",
        "{c} {b} 1|{c} {b} 0",
        None,
    ],
)
def test_difficult_flags(line, tmp_path):
    targets = [t | {"difficult": torch.arange(len(t["labels"])) % 3 == 0} for t in TARGETS]
    (tmp_path / "gt").mkdir()
    for number, t in enumerate(targets) if line else ():
        rows = zip(t["labels"], t["boxes"].tolist(), t["difficult"])
        lines = [
            line.split("|")[not hard].format(c=NAMES[k], b=" ".join(map(str, b)))
            for k, b, hard in rows
        ]
        (tmp_path / "gt" / f"img{number:02}.txt").write_text("\n".join(lines), "utf-8")
    if line is None:
        write_voc(tmp_path / "gt", targets)
    result = score(tmp_path / "gt", write_text(tmp_path / "dt", PREDS), protocol="voc")
    assert result.scalars() == pytest.approx(evaluate(PREDS, targets, protocol="voc").scalars())


def test_names_that_end_in_a_number(tmp_path):
    for names, given in (
        (["boeing 747", "a 320", "jet"], None),
        (["team 0", "team 1", "ball"],) * 2,
    ):
        folders = [
            write_text(tmp_path / n, side, names=names)
            for n, side in (("gt", TARGETS), ("dt", PREDS))
        ]
        assert score(*folders, {"names": given}).scalars() == EXPECTED
    with pytest.raises(InputError, match="`names`"):
        score(*folders)


def test_missing_files_on_either_side(tmp_path):
    truth, found = write_text(tmp_path / "gt", TARGETS), write_text(tmp_path / "dt", PREDS)
    (truth / "img02.txt").unlink()
    (found / "img03.txt").unlink()
    preds, targets = (
        [{k: v[: 0 if n == gone else None] for k, v in i.items()} for n, i in enumerate(side)]
        for side, gone in ((PREDS, 3), (TARGETS, 2))
    )
    with pytest.warns(TorchmapWarning, match="img02"):
        assert score(truth, found).scalars() == pytest.approx(evaluate(preds, targets).scalars())


def test_normalized_boxes_and_image_sizes(tmp_path):
    truth, found = (
        write_text(tmp_path / n, side, "yolo", None) for n, side in (("gt", TARGETS), ("dt", PREDS))
    )
    scalars = score(truth, found).scalars()
    assert (scalars["map"], scalars["map_small"]) == (pytest.approx(EXPECTED.expected["map"]), -1)
    for number in range(12):
        Image.new("L", (SIZE, SIZE)).save(tmp_path / f"img{number:02}.png")
    assert score(truth, found, {"images": tmp_path}).scalars() == EXPECTED
    with pytest.raises(InputError, match="`image_size`"):
        score(truth, found, protocol="voc")
    with pytest.raises(InputError, match="`image_size`"):
        score(truth, write_text(tmp_path / "pixels", PREDS, names=None))


@pytest.mark.parametrize("text", ["names: [cat, 'no']", "names:\n  0: cat\n  1: no\nnc: 2"])
def test_names_from_yaml(text, tmp_path):
    (tmp_path / "data.yaml").write_text(text)
    assert read_names(tmp_path / "data.yaml") == {0: "cat", 1: "no"}


@pytest.mark.parametrize(
    "name, text, message",
    [
        ("gt/img01.txt", "\ncat 1 2 3\n", r"img01.txt, line 2: expected a class and four"),
        ("gt/img01.txt", "cat 1,5 2 30 40", r"img01.txt, line 1.*'\.' in decimals"),
        ("gt/img01.txt", "\n\ncat 50 50 10 10", r"img01.txt, line 3.*box_format='xywh'"),
        ("gt/img01.txt", "cat 0.9 1 2 30 40", r"img01.txt, line 1.*detections"),
        ("gt/img01.txt", "cat nan 2 30 40", r"img01.txt, line 1.*finite"),
        ("dt/img01.txt", "cat nan 1 2 30 40", r"img01.txt, line 1.*score"),
        ("dt/img01.txt", "cat 0.5 50 50 10 10\n" * 9, r"img01.txt, line 1.*format='xywh'"),
        ("dt/img01.txt", b"caf\xe9 0.5 1 2 3 4", r"img01.txt, line 1.*UTF-8"),
        ("gt/img01.xml", "<annotation/>", "format"),
        ("dt/img01.jpg.txt", "", "several files"),
    ],
)
def test_bad_text(name, text, message, tmp_path):
    folders = write_text(tmp_path / "gt", TARGETS), write_text(tmp_path / "dt", PREDS)
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(InputError, match=message):
        score(*folders)


def test_unclear_or_unrelated_folders(tmp_path):
    truth, found = write_text(tmp_path / "gt", TARGETS), tmp_path / "one"
    found.mkdir()
    (found / "img00.txt").write_text("cat 0.1 0.1 0.8 0.9 0.3")
    with pytest.raises(InputError, match=r"corners or YOLO's.*format='xyxy'.*columns"):
        score(truth, found)
    (found / "img00.txt").unlink()
    (found / "other.txt").write_text("cat 0.4 1 2 30 40")
    with pytest.raises(InputError, match="no image in common"):
        score(truth, found)
    indices = write_text(tmp_path / "dt", PREDS, names=None)
    with pytest.raises(InputError, match=r"no class in common.*`names`"):
        score(truth, indices)
    with pytest.raises(InputError, match="class 2 is not an index into the 2 names"):
        score(truth, indices, None, {"names": NAMES[:2]})


@pytest.mark.parametrize(
    "image_id", [lambda n: n + 2**40, lambda n: n + 2**70, lambda n: f"frame-{n:02}"]
)
def test_coco_ids_and_defaults(image_id, tmp_path):
    dataset, results = coco_content(PREDS, TARGETS)
    for image in dataset["images"]:
        image["id"] = image_id(image["id"])
    for row in dataset["annotations"] + results:
        row |= {"image_id": image_id(row["image_id"]), "id": 0}
        del row["area"], row["iscrowd"]
    assert score_coco(tmp_path, dataset, results).scalars() == EXPECTED
    assert score_coco(tmp_path, dataset, []).scalars()["map"] == 0
    assert (
        score_coco(
            tmp_path, dataset, [r | {"category_id": NAMES[r["category_id"]]} for r in results]
        ).scalars()
        == EXPECTED
    )
    with pytest.raises(InputError, match="does not list: 777"):
        score_coco(tmp_path, dataset, [*results, results[0] | {"image_id": 777}])


@pytest.mark.parametrize("ids", [[1, 2, 3], [1, 5, 9]])
def test_class_indices_in_place_of_category_ids(ids, tmp_path):
    dataset, results = coco_content(PREDS, TARGETS)
    for row, key in [
        *((a, "category_id") for a in dataset["annotations"]),
        *((c, "id") for c in dataset["categories"]),
    ]:
        row[key] = ids[row[key]]
    with pytest.raises(InputError, match=r"class indices.*`names`"):
        score_coco(tmp_path, dataset, results)
    assert (
        score_coco(tmp_path, dataset, results, found_options={"names": NAMES}).scalars() == EXPECTED
    )
    right = [row | {"category_id": ids[row["category_id"]]} for row in results]
    with pytest.warns(TorchmapWarning, match="lacks 1 of the detected classes"):
        assert (
            score_coco(tmp_path, dataset, [*right, right[0] | {"category_id": 4}]).scalars()
            == EXPECTED
        )


def test_a_shift_is_seen_even_if_every_id_exists(tmp_path):
    dataset, results = coco_content(*file_scene(1))
    dataset["categories"].append({"id": 3, "name": "spare"})
    with pytest.warns(TorchmapWarning, match="1 above"):
        score_coco(
            tmp_path, dataset, [row | {"category_id": row["category_id"] + 1} for row in results]
        )


@pytest.mark.parametrize("note", ["plain", "}, {", [{"a": 1}, {"b": 2}]])
def test_results_decoded_in_pieces(note, tmp_path, monkeypatch):
    monkeypatch.setattr(coco_json, "_PIECE", 300)
    dataset, results = coco_content(PREDS, TARGETS)
    assert (
        score_coco(tmp_path, dataset, [r | {"note": note} for r in results]).scalars() == EXPECTED
    )


def test_a_shortened_list_of_images_scores_a_subset(tmp_path):
    dataset, results = coco_content(PREDS, TARGETS)
    dataset["images"], results = dataset["images"][:6], [r for r in results if r["image_id"] < 6]
    with pytest.warns(TorchmapWarning, match="not listed"):
        scalars = score_coco(tmp_path, dataset, results).scalars()
    assert scalars == pytest.approx(evaluate(PREDS[:6], TARGETS[:6]).scalars())


def test_bad_json(tmp_path):
    dataset, results = coco_content(PREDS, TARGETS)
    for found, message in [
        (dataset, r"entry 0 \(image_id \d\) has no 'score'"),
        ([results[0] | {"bbox": [1, 2, 3]}], "x, y, width, height"),
        ([*results, results[0] | {"bbox": None}], "iou_type"),
        ([results[0], {"image_id": 0}], r"category_id.*\$\[1\]"),
        ([results[0] | {"score": float("nan")}], "entry 0.*NaN"),
    ]:
        with pytest.raises(InputError, match=message):
            score_coco(tmp_path, dataset, found)
    with pytest.raises(InputError, match="swapped"):
        score_coco(tmp_path, results, dataset)
    with pytest.raises(InputError, match="LVIS"):
        score_coco(tmp_path, dataset, results, protocol="lvis")


def test_masks_from_files(tmp_path, device):
    preds, targets = mask_scene(0)
    dataset, results = as_coco(preds, targets)
    result, expected = (
        score_coco(tmp_path, dataset, results, iou_type="segm", device=device),
        evaluate(preds, targets, iou_type="segm"),
    )
    assert result.scalars() == pytest.approx(expected.scalars(), abs=1e-12)
    assert (
        analysis.confusion_matrix(result).matrix == analysis.confusion_matrix(expected).matrix
    ).all()
    results[0]["segmentation"]["counts"] += "0P"
    with pytest.raises(InputError, match=rf"image_id {results[0]['image_id']}.*damaged"):
        score_coco(tmp_path, dataset, results, iou_type="segm")


@pytest.mark.parametrize("iou_type, make", [("bbox", scene), ("keypoints", keypoint_scene)])
def test_written_json_gives_pycocotools_the_same_numbers(iou_type, make, tmp_path):
    preds, targets = make(1)
    metric = fed(
        preds, with_ids(targets, range(100, 112)), iou_type=iou_type, nms_iou_threshold=0.7
    )
    write_coco(
        metric, tmp_path / "dt.json", ground_truth=tmp_path / "gt.json", category_ids=[5, 7, 11]
    )
    dataset, results = (
        json.loads((tmp_path / name).read_text()) for name in ("gt.json", "dt.json")
    )
    assert {row["category_id"] for row in results} <= {5, 7, 11} and results[0]["image_id"] >= 100
    expected = list(metric.evaluate().scalars().values())
    assert cocoeval(dataset, results, iou_type).stats.tolist() == pytest.approx(expected, abs=1e-12)
    with pytest.raises(InputError, match="no entry for the label 1"):
        write_coco(metric, tmp_path / "dt.json", category_ids=[5])


SCRAPS = [
    b"",
    b" ",
    b"\n",
    b"-",
    b"0",
    b"9" * 25,
    b"1e999",
    b"nan",
    b"null",
    b"[]",
    b"{}",
    b'"',
    b",",
    b"<",
    b"\xff",
    b"\x00",
    b" difficult",
    b".",
    b" 1",
]


@pytest.mark.parametrize("kind", ["xyxy", "yolo", "voc", "coco", "segm", "keypoints", "names"])
def test_damaged_files_give_a_result_or_our_error(kind, tmp_path):
    rng, options, found_options = (
        random.Random(kind),
        {},
        {"names": NAMES, "image_size": (SIZE, SIZE)},
    )
    preds, targets = PREDS[1:3], TARGETS[1:3]
    truth, found = (
        tmp_path / "gt",
        write_text(tmp_path / "dt", preds, "yolo" if kind == "yolo" else "xyxy", None),
    )
    if kind in ("coco", "segm", "keypoints"):
        make = {"segm": mask_scene, "keypoints": keypoint_scene}.get(kind, file_scene)
        dataset, results = coco_content(
            *([{k: v[:2] for k, v in i.items()} for i in side[:3]] for side in make(1))
        )
        for image in dataset["images"]:
            image |= {"height": 130, "width": 150}
        for row in dataset["annotations"][::2]:
            row["segmentation"] = [[5, 5, 60, 5, 60, 70]]
        truth, found = (
            write_json(tmp_path / "gt.json", dataset),
            write_json(tmp_path / "dt.json", results),
        )
        options, found_options = {"iou_type": "bbox" if kind == "coco" else kind}, None
    elif kind == "voc":
        write_voc(truth, targets)
    else:
        write_text(truth, targets, "yolo" if kind == "yolo" else "xyxy")
    files = [
        path
        for path in (truth, found)
        for path in (sorted(path.iterdir()) if path.is_dir() else [path])
    ]
    if kind == "names":
        files = [write_json(tmp_path / "data.yaml", {"names": NAMES})]
        found_options = {"names": files[0]}

    outcomes = set()
    for _ in range(400):
        file = rng.choice(files)
        original = file.read_bytes()
        at = rng.randrange(len(original) + 1)
        file.write_bytes(
            original[:at] + rng.choice(SCRAPS) + original[at + rng.choice([0, 1, 1, 4, 30]) :]
        )
        try:
            with warnings.catch_warnings(action="ignore", category=TorchmapWarning):
                assert (
                    -1 <= score(truth, found, None, found_options, **options).scalars()["map"] <= 1
                )
            outcomes.add("result")
        except InputError:
            outcomes.add("error")
        file.write_bytes(original)
    assert outcomes == {"result", "error"}


def test_json_as_python_and_pandas_write_it(tmp_path):
    dataset, results = coco_content(PREDS, TARGETS)
    diverged = [results[0] | {"bbox": [side] * 4} for side in (float("nan"), -float("inf"))]
    empty = [row | {"bbox": [0, 0, 0, 0]} for row in diverged]
    expected = score_coco(tmp_path, dataset, results + empty).scalars()["map"]
    dataset["images"][0]["license"] = float("nan")
    for row in dataset["annotations"]:
        row |= {"iscrowd": float(row.get("iscrowd", 0)), "area": float("nan")}
    with pytest.warns(TorchmapWarning, match=r"2 of .* predictions are NaN"):
        assert score_coco(tmp_path, dataset, results + diverged).scalars()["map"] == expected

    dataset["annotations"][1]["bbox"][0] = float("nan")
    with pytest.raises(InputError, match=r"entry 1.*not finite"):
        score_coco(tmp_path, dataset, results)


def test_a_flag_is_0_or_1_or_missing(tmp_path):
    dataset, results = coco_content(PREDS, TARGETS)
    for row in dataset["annotations"]:
        row["iscrowd"] = float("nan")  # as pandas writes a missing one
    assert score_coco(tmp_path, dataset, results).scalars() == EXPECTED
    dataset["annotations"][1]["iscrowd"] = 2
    with pytest.raises(InputError, match=r"entry 1.*'iscrowd'.*neither 0 nor 1"):
        score_coco(tmp_path, dataset, results)


def frames(first_id):
    """A data set whose files are 0.jpg, 1.jpg, ... and whose ids count from `first_id`."""
    dataset, results = coco_content(PREDS, TARGETS)
    for image in dataset["images"]:
        image |= {"file_name": f"{image['id']}.jpg", "id": image["id"] + first_id}
    for row in dataset["annotations"]:
        row["image_id"] += first_id
    return dataset, results


def test_file_names_never_give_way_to_ids(tmp_path):
    dataset, results = frames(1)
    truth, found = write_json(tmp_path / "gt.json", dataset), write_text(tmp_path / "dt", PREDS)
    for file in found.iterdir():
        file.rename(file.with_name(f"{int(file.stem[3:])}.txt"))
    assert score(truth, found).scalars() == EXPECTED
    stems = score_coco(tmp_path, dataset, results, found_options={"image_ids": "names"})
    assert stems.scalars() == EXPECTED
    (found / "0.txt").unlink()
    (found / "5.txt").rename(found / "12.txt")
    with pytest.raises(InputError, match="does not list: '12'"):
        score(truth, found)
    inner = [row for row in results if 0 < row["image_id"] < 11]  # as ids or as stems, all exist
    by_id = score_coco(tmp_path, dataset, [r | {"image_id": r["image_id"] + 1} for r in inner])
    with pytest.raises(InputError, match="image_ids='names'"):
        score_coco(tmp_path, dataset, inner)
    by_name = score_coco(tmp_path, dataset, inner, found_options={"image_ids": "names"})
    assert by_name.scalars() == by_id.scalars()
    assert by_id.scalars()["map"] > EXPECTED.expected["map"] / 2
    other_split = coco_content(PREDS, TARGETS)[0] | {"annotations": results}
    with pytest.raises(InputError, match="no image in common"):
        score_coco(tmp_path, dataset, other_split)


def test_file_names_that_repeat_between_videos(tmp_path):
    dataset, results = coco_content(PREDS, TARGETS)
    for image in dataset["images"]:
        image["file_name"] = f"video{image['id'] // 6}/img{image['id'] % 6:02}.jpg"
    assert score_coco(tmp_path, dataset, dataset | {"annotations": results}).scalars() == EXPECTED
    with pytest.raises(InputError, match="several images named 'img00'"):
        score(tmp_path / "gt.json", write_text(tmp_path / "dt", PREDS))


def test_a_folder_keeps_its_own_names(tmp_path):
    truth = write_text(tmp_path / "gt", TARGETS, names=None)
    (truth / "classes.txt").write_text("\n".join(NAMES), "utf-8")
    found, names = write_text(tmp_path / "dt", PREDS, names=[2, 1, 0]), {"names": NAMES[::-1]}
    assert score(truth, found, names, names).scalars() == EXPECTED


@pytest.mark.parametrize("first_id", [0, 1])
def test_only_their_form_shows_what_ids_mean_beside_names(first_id, tmp_path):
    found = [
        t | {"scores": torch.ones(len(t["labels"])), "labels": t["labels"] + 1} for t in TARGETS
    ]
    dataset, results = coco_content(found, TARGETS)
    for row in dataset["annotations"]:
        row["category_id"] += first_id
    dataset["categories"] = [{"id": k, "name": name} for k, name in enumerate(NAMES, first_id)]

    def mean_ap(**arguments):
        return score_coco(tmp_path, dataset, results, found_options=arguments).scalars()["map"]

    with pytest.warns(TorchmapWarning, match="can only count from 1"):
        assert mean_ap(names=NAMES) == 1
    with pytest.raises(InputError, match=r"count from 0 or count from 1.*first_id"):
        mean_ap(names=[*NAMES, "spare"])
    assert mean_ap(names=[*NAMES, "spare"], first_id=1) == 1


def test_one_class_under_an_unused_parent(tmp_path):
    targets = [t | {"labels": t["labels"] * 0 + 1} for t in TARGETS]
    found = [t | {"labels": t["labels"] * 0, "scores": t["labels"] * 0.5} for t in targets]
    with pytest.warns(TorchmapWarning, match="'cat' on 'traffic light'"):
        assert score_coco(tmp_path, *coco_content(found, targets)).scalars()["map"] == 0


@pytest.mark.filterwarnings("ignore::torchmap.errors.TorchmapWarning")
@pytest.mark.parametrize("names", [None, NAMES])
def test_a_weak_models_ids_are_never_shifted(names, tmp_path):
    """It calls everything the class above."""
    preds = [p | {"labels": (p["labels"] + 1).clamp(max=2)} for p in PREDS]
    sides = (write_text(tmp_path / n, s, names=None) for n, s in (("gt", TARGETS), ("dt", preds)))
    result = score(*sides, {"names": names}, {"names": names})
    assert result.scalars() == pytest.approx(evaluate(preds, TARGETS).scalars())


def test_a_class_between_the_known_ones_is_no_shift(tmp_path):
    files = {"gt": "0 1 1 9 9\n2 20 20 30 30", "dt": "0 0.9 1 1 9 9\n1 0.8 50 50 60 60"}
    for name, text in files.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.txt").write_text(text)
    with pytest.warns(TorchmapWarning, match="lacks 1"):
        assert score(tmp_path / "gt", tmp_path / "dt").scalars()["map"] == 0.5


def test_layouts_that_the_flags_do_not_describe(tmp_path):
    truth = write_text(tmp_path / "gt", TARGETS, "yolo")
    found = write_text(tmp_path / "dt", PREDS, "yolo")
    options = {"box_format": "cxcywh", "image_size": (SIZE, SIZE)}
    assert score(truth, found, options, options).scalars() == EXPECTED
    with pytest.raises(InputError, match=r"'yolo'.* or xywh"):
        read_ground_truth(truth, box_format="xywh")
    for file in write_text(found, PREDS).iterdir():  # pixels, with the score last
        rows = [line.rsplit(None, 5) for line in file.read_text("utf-8").splitlines()]
        file.write_text("\n".join(" ".join([c, *box, s]) for c, s, *box in rows), "utf-8")
    assert score(truth, found, options).scalars() == EXPECTED


def test_notes_on_files_that_score_otherwise_than_meant(tmp_path):
    dataset, results = coco_content(*file_scene(images=40))
    with pytest.warns(TorchmapWarning, match="Hardly any detection"):
        score_coco(tmp_path, dataset, [r | {"bbox": [1, 1, 2, 2]} for r in results])
    dataset["annotations"][0]["difficult"] = 1
    with pytest.warns(TorchmapWarning, match="protocol='voc'"):
        score_coco(tmp_path, dataset, results)


def test_a_split_of_a_folder(tmp_path):
    truth, found = write_text(tmp_path / "gt", TARGETS), tmp_path / "dt"
    found.mkdir()
    with pytest.warns(TorchmapWarning, match="is empty"):
        assert score(truth, found).scalars()["map"] == 0
    with pytest.warns(TorchmapWarning, match=r"only 5 of 12 images.*`split`"):
        score(truth, write_text(found, PREDS[:5]))
    split = {"split": tmp_path / "val.txt"}
    split["split"].write_text("img00\n./images/img01.jpg\n\nimg02\n")
    expected = evaluate(PREDS[:3], TARGETS[:3]).scalars()
    assert score(truth, found, split, split).scalars() == pytest.approx(expected)


def test_written_lvis_ground_truth_reads_back(tmp_path):
    lists = {"neg_category_ids": [0], "not_exhaustive_category_ids": [1]}
    options = {"protocol": "lvis", "class_frequencies": list("rcf")}
    result = evaluate(PREDS, [t | lists for t in TARGETS], **options)
    write_coco(result, tmp_path / "dt.json", ground_truth=tmp_path / "gt.json")
    again = score(tmp_path / "gt.json", tmp_path / "dt.json", protocol="lvis")
    assert again.scalars() == pytest.approx(result.scalars())
