"""YOLO's lines, its shapes and its `data.yaml`, and the shapes of other tools."""

import json

import pytest
from support.folders import write_files

from torchmap import InputError, TorchmapWarning, evaluate
from torchmap.io import read_detections, read_ground_truth

LABEL = "0 0.5 0.5 0.25 0.5"


@pytest.fixture
def folder(tmp_path):
    def write(name, *lines):
        return write_files(tmp_path / name, {"a.txt": "\n".join(lines)})

    return write


@pytest.mark.parametrize("arguments", [{}, {"format": "cxcywh"}, {"box_format": "cxcywh"}])
@pytest.mark.parametrize(
    "lines, place",
    [
        (["0 .51 .71 .09 .11 .11", "0 .23 .54 .09 .1 .14"], -1),  # either order lies inside
        ([f"0 .95 .5{n} .17 .25 .2{n}" for n in range(6)], -1),  # unclipped, at the edge
        ([f"0 .9{n} .5 .6 .3 .2" for n in range(6)], 1),  # far outside, unless the score is first
        ([f"0 .{n} .5012 .2034 .1056 .1078" for n in (4, 5, 6)], 1),  # it has fewer digits
        (["0 87 .5 .5 .2 .2"], 1),
        (["0 .5 .5 .2 .2 87.5"], -1),
    ],
)
def test_the_place_of_the_score(lines, place, arguments, folder):
    found = read_detections(folder("found", *lines), **arguments)
    assert found.columns["scores"].tolist() == [float(line.split()[place]) for line in lines]
    assert found.box_format == "cxcywh"


@pytest.mark.parametrize(
    "format, line",
    [
        ("xyxy", "0 .375 .25 .625 .75 .9"),
        ("xyxy", "0 .9 .375 .25 .625 .75"),
        ("xywh", "0 .375 .25 .25 .5 .9"),
    ],
)
def test_other_layouts_of_fractions(format, line, folder):
    found = read_detections(folder("found", line), format)
    assert evaluate(found, folder("labels", LABEL)).scalars()["map"] == 1


def test_an_order_that_only_the_boxes_suggest_is_refused(folder):
    boxes = [f"{x} 0.3 0.1 0.1" for x in (0.2, 0.4, 0.6, 0.8)]
    truth = folder("labels", *(f"0 {box}" for box in boxes))
    found = folder("found", *(f"0 0.5 {box}" for box in boxes))
    with pytest.raises(InputError, match="columns='class,score,cx,cy,w,h'"):
        evaluate(found, truth)
    assert (
        evaluate(read_detections(found, columns="class,score,cx,cy,w,h"), truth).scalars()["map"]
        == 1
    )
    with pytest.warns(TorchmapWarning, match="Hardly any detection"):
        assert evaluate(read_detections(found, "yolo"), truth).scalars()["map"] == 0


def test_track_ids_in_place_of_scores(folder):
    with pytest.warns(TorchmapWarning, match="tracker's ids"):
        read_detections(folder("found", f"{LABEL} 1", f"{LABEL} 2"))


@pytest.mark.parametrize(
    "settings, root, pictures",
    [
        ("val: /content/pets-1/valid/images", ".", "valid/images"),
        ("val: pets-1/valid/images", ".", "valid/images"),
        ("path: /home/me/project/data\nval: images/val", "data", "images/val"),
        ("path: C:\\Users\\me\\data\r\nval: images\\val", ".", "images/val"),
        ("validation: [../valid/images]", ".", "valid/images"),
        ("val: pets-1/list.txt", ".", "valid/images"),
        ("val: [images/val/a.png, images/val]", ".", "images/val"),
        ("path: ~\nval: null\nvalid: images/val\nkpt_shape: null", ".", "images/val"),
    ],
)
def test_a_data_yaml_that_has_moved(settings, root, pictures, tmp_path):
    files = {
        "data.yaml": f"\ufeff{settings}\nnames: [cat]",
        "list.txt": "D:\\pets\\valid\\images\\a.png\r\n",
        "images/other.png": (9, 9),
        f"{root}/{pictures}/a.png": (64, 48),
        f"{root}/{pictures.replace('images', 'labels')}/a.txt": LABEL,
    }
    for split in (None, "valid"):
        truth = read_ground_truth(write_files(tmp_path, files) / "data.yaml", split=split)
        assert ([image.stem for image in truth.images], len(truth.boxes)) == (["a"], 1)
        assert truth.size_of("a") == (64, 48)


def test_another_splits_pictures_are_not_taken(tmp_path):
    files = {"data.yaml": "val: /gone/valid/images", "images/a.png": (9, 9), "labels/a.txt": LABEL}
    with pytest.raises(InputError, match="does not exist"):
        read_ground_truth(write_files(tmp_path, files) / "data.yaml")


def test_lists_and_linked_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"store/images/day/a.png": (9, 9), "store/labels/day/a.txt": LABEL}
    write_files(tmp_path, files | {"set/lists/val.txt": "store/images/day/a.png\ngone/b.png"})
    (tmp_path / "set/whole").symlink_to(tmp_path / "store/images")
    for kind in ("images", "labels"):
        (tmp_path / "set" / kind).mkdir()
        (tmp_path / "set" / kind / "day").symlink_to(tmp_path / "store" / kind / "day")
    (tmp_path / "set/images/loop").symlink_to(tmp_path / "set/images")

    def rows(entry):
        write_files(tmp_path, {"set/data.yaml": f"val: {entry}"})
        return len(read_ground_truth("set/data.yaml").boxes)

    assert rows("whole") == rows("images") == 1
    with pytest.warns(TorchmapWarning, match="1 pictures that are not found.*b.png"):
        assert rows("lists/val.txt") == 1


def test_a_skeleton_settles_pose_against_polygons(tmp_path, folder):
    card = "0 .5 .5 .5 .5 .3 .3 .7 .3 .7 .7 .3 .7"  # as a polygon, it has other bounds
    labels, found = folder("labels", card), folder("found", f"{card} .9")
    data = tmp_path / "data.yaml"
    settings = "val: images\nnames: [card]\nkpt_shape: [4, 2]"
    write_files(tmp_path, {"images/a.png": (99, 99), "data.yaml": settings})
    box = folder("box", "0 .5 .5 .5 .5 .9")
    for truth in (data, read_ground_truth(labels, names=data)):
        assert evaluate(box, truth).scalars()["map"] == evaluate(found, truth).scalars()["map"] == 1
    with pytest.raises(InputError, match="polygons or keypoints"):
        read_ground_truth(labels)
    with pytest.raises(InputError, match="polygons or keypoints"):
        evaluate(found, folder("plain", LABEL))
    data.write_text("val: images")
    assert read_ground_truth(data).boxes.tolist() == [[0.3, 0.3, 0.7, 0.7]]
    assert evaluate(found, data).scalars()["map"] == 1


@pytest.mark.parametrize("count", [1, 2, 3, 4, 17])
@pytest.mark.parametrize("point", [".45 .55 2", ".45 .55 .97", ".99 .01 2", ".99 .01 .97"])
def test_poses_whatever_their_visibility_and_fit(count, point, folder):
    truth = folder("labels", "0 .5 .5 .2 .2" + " .45 .55 2" * count)
    found = folder("found", "0 .5 .5 .2 .2" + f" {point}" * count + " .9")
    assert evaluate(found, truth).scalars()["map"] == 1


def test_rotated_boxes_without_a_score_are_no_poses(folder):
    line = "0 .1 .8 .8 .1 .9 .2 .7 .9"
    with pytest.raises(InputError, match="save_conf"):
        evaluate(folder("found", line), folder("labels", line))


@pytest.mark.parametrize("end", ["0.00 " * 7, "1.65 1.67 3.64 -0.65 1.71 46.70 -1.59"])
def test_kitti_is_no_polygon(end, folder):
    line = f"Car 0.00 0 0.00 47.00 217.00 160.00 282.00 {end}"
    for read, text in ((read_ground_truth, line), (read_detections, f"{line} 0.9")):
        with pytest.raises(InputError, match=r"too many numbers.*columns"):
            read(folder("kitti", text))


def test_one_plain_box_leaves_a_set_rotated(tmp_path, folder):
    up, down = ".1 .8 .8 .1 .9 .2 .2 .9", ".1 .2 .2 .1 .9 .8 .8 .9"
    truth = folder("labels", f"0 {up}", "1 .5 .5 .2 .2")
    found = folder("found", f"0 {down} .9", "1 .4 .4 .6 .4 .6 .6 .4 .6 .9")
    assert evaluate(found, truth).per_class()["ap"].tolist() == [0, 1]
    shapes = '<box label="a" xtl="0" ytl="0" xbr="9" ybr="5" rotation="30"/>'
    shapes += '<polygon label="a" points="1,1;5,1;5,4"/>'
    write_files(tmp_path, {"a.xml": f'<annotations><image name="a">{shapes}</image></annotations>'})
    assert read_ground_truth(tmp_path / "a.xml").corners[1].tolist() == [1, 1, 5, 1, 5, 4, 1, 4]


def test_dota_with_numbered_classes_and_crossed_corners(folder):
    with pytest.warns(TorchmapWarning, match="1 boxes cross over.*a.txt"):
        truth = read_ground_truth(folder("labels", "10 10 50 10 10 30 50 30 2 1"))
    assert truth.corners.tolist() == [[10, 10, 50, 10, 50, 30, 10, 30]]
    assert (truth.categories[0].id, *truth.columns["difficult"]) == (2, True)


def test_bitmaps_have_a_box_and_are_no_rectangles(tmp_path, folder):
    mask = '<mask frame="7" left="10" top="10" width="40" height="20" rle="0, 800"/>'
    shapes = [
        {"label": "cat", "points": [[10, 10], [50, 30]], "shape_type": "mask"},
        {"label": "__ignore__", "points": [[60, 60], [90, 90]], "shape_type": "rectangle"},
    ]
    files = {
        "video.xml": f'<annotations><track label="cat">{mask}</track></annotations>',
        "labelme/7.json": json.dumps({"shapes": shapes}),
        "found.csv": "frame,class,score,x1,y1,x2,y2\n7,cat,0.9,10,10,50,30",
    }
    write_files(tmp_path, files)
    for name in ("video.xml", "labelme"):
        truth = read_ground_truth(tmp_path / name)
        assert truth.shapes is None
        assert evaluate(tmp_path / "found.csv", truth).scalars()["map"] == 1


@pytest.mark.parametrize("value", ["NaN", "-nan"])
def test_a_darknet_box_that_diverged_is_a_false_positive(value, tmp_path, folder):
    boxes = ({"center_x": x, "center_y": 0.5, "width": 0.25, "height": 0.5} for x in (7, 0.5))
    objects = [
        {"class_id": 0, "relative_coordinates": box, "confidence": score}
        for box, score in zip(boxes, (0.9, 0.8))
    ]
    text = json.dumps([{"frame_id": 1, "filename": "a.jpg", "objects": objects}])
    write_files(tmp_path, {"result.json": text.replace(" 7,", f" {value},")})
    with pytest.warns(TorchmapWarning, match="NaN"):
        assert evaluate(tmp_path / "result.json", folder("labels", LABEL)).scalars()["map"] == 0.5
