"""Files of names, and classes whose names are unusual or alike."""

import pytest
from support.folders import write_files

from torchmap import TorchmapWarning, evaluate
from torchmap.io import read_detections, read_ground_truth, read_names

FIRST, SECOND = "10 10 50 50", "60 60 90 90"


@pytest.mark.parametrize(
    "text, names",
    [
        ("1 euro\n2 euro\n5 euro", {0: "1 euro", 1: "2 euro", 2: "5 euro"}),
        ("0 finger\n1 finger", {0: "0 finger", 1: "1 finger"}),
        ("1 euro\n50 cents", {0: "1 euro", 1: "50 cents"}),
        ("class 0\nclass 1", {0: "class 0", 1: "class 1"}),
        ("1 cat\n2 dog\n4 cow", {1: "cat", 2: "dog", 4: "cow"}),
        ("tree,0\n", {0: "tree"}),
        ("id,name\n0,cat\n1,dog", {0: "cat", 1: "dog"}),
    ],
)
def test_numbers_in_a_file_of_names(text, names, tmp_path):
    assert read_names(write_files(tmp_path, {"names": text}) / "names") == names


@pytest.mark.parametrize("prefix", ["comp4_det_test_", "det_test_", "Task2_", ""])
def test_a_file_for_each_class(prefix, tmp_path):
    files = {
        "gt/000001.txt": f"class1 {FIRST}",
        "gt/000002.txt": f"3m {SECOND}",
        f"dt/{prefix}class1.txt": f"000001 0.9 {FIRST}",
        f"dt/{prefix}3m.txt": f"000002 0.9 {SECOND}",
    }
    write_files(tmp_path, files)
    assert evaluate(tmp_path / "dt", tmp_path / "gt").scalars()["map"] == 1


def test_an_image_may_be_named_after_a_class(tmp_path):
    write_files(tmp_path, {"gt/cat.txt": f"cat {FIRST}", "dt/cat.txt": f"cat 0.9 {FIRST}"})
    result = evaluate(tmp_path / "dt", tmp_path / "gt")
    assert (result.scalars()["map"], *result.image_ids) == (1, "cat")


@pytest.mark.parametrize("classes, names", [(("cat", "CAT"), None), ((0, 1), ["crane"] * 2)])
def test_alike_names_stay_apart_with_a_note(classes, names, tmp_path):
    first, second = classes
    files = {
        "gt/a.txt": f"{first} {FIRST}\n{second} {SECOND}",
        "dt/a.txt": f"{first} 0.9 {FIRST}\n{first} 0.8 {SECOND}",
    }
    write_files(tmp_path, files)
    found = read_detections(tmp_path / "dt", names=names)
    with pytest.warns(TorchmapWarning, match="alike names"):
        result = evaluate(found, read_ground_truth(tmp_path / "gt", names=names))
    assert sorted(result.per_class()["ap"]) == [0, 1]


def test_letters_and_unused_classes_get_no_note(tmp_path):
    write_files(tmp_path, {"gt/a.txt": f"1 {FIRST}\n2 {SECOND}", "dt/a.txt": f"1 0.9 {FIRST}"})
    for names in (["x", "a", "A"], ["cars", "cars", "bus"]):
        found = read_detections(tmp_path / "dt", names=names)
        result = evaluate(found, read_ground_truth(tmp_path / "gt", names=names))
        assert (result.scalars()["map"], result.notes) == (0.5, ())


@pytest.mark.parametrize("first_id, cat", [(0, 0), (1, 1), (0, 1)])
def test_the_background_is_not_the_first_class(first_id, cat, tmp_path):
    files = {
        "gt/a.txt": f"cat {FIRST}\ndog {SECOND}",
        "dt/a.txt": f"{cat} 0.9 {FIRST}\n{cat + 1} 0.9 {SECOND}",
    }
    write_files(tmp_path, files)
    names = ["__background__", "cat", "dog"]
    found = read_detections(tmp_path / "dt", names=names, first_id=first_id)
    assert evaluate(found, tmp_path / "gt").scalars()["map"] == 1
