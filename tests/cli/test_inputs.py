"""The flags that describe the inputs, and the promise that no output replaces one."""

import json
import re
import shlex

import pytest
from support import ROOT
from support.folders import write_files

from torchmap.cli.arguments import main

# In each, one of two objects is found, and the other rows are not to be scored.
HALF = pytest.approx(51 / 101)
RECIPES = {
    "gt/gt.txt": "1,1,10,10,40,80,1,1,1\n2,1,12,10,40,80,1,1,0.8\n2,2,90,10,40,80,0,7,1",
    "det/det.txt": "1,-1,10,10,40,80,0.9,-1,-1,-1",
    "visdrone/a.txt": "10,10,40,80,1,4,0,0\n90,10,40,80,1,4,0,1,\n200,200,50,50,0,0,0,0",
    "visdrone-results/a.txt": "10,10,40,80,0.9,4,-1,-1",
    "label_2/000001.txt": "Car 0.00 0 -1.5 10 10 50 90 1.6 1.6 3.6 -0.6 1.7 46.7 -1.5\n"
    "Car 0.00 1 1.8 90 10 130 90 1.6 1.6 3.6 -0.6 1.7 46.7 -1.5",
    "kitti-results/000001.txt": "Car -1 -1 -10 10 10 50 90 -1 -1 -1 -1000 -1000 -1000 -10 0.9",
}
DATA_SET = {
    "data.yaml": "train: train.txt\nval: val.txt\nnames: [cat]",
    "train.txt": "./images/b.png",
    "val.txt": "./images/a.png",
    "images/a.png": (64, 48),
    "images/b.png": (64, 48),
    "labels/a.txt": "0 0.5 0.5 0.25 0.5",
    "labels/b.txt": "",
    "found/a.txt": "0 0.5 0.5 0.25 0.5 0.9",
    "notes.txt": "",
}


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda flags: (main(shlex.split(flags)), *capsys.readouterr())


def test_the_recipes_of_the_manual(run, tmp_path):
    write_files(tmp_path, RECIPES)
    manual = (ROOT / "docs" / "formats.md").read_text("utf-8").replace("\\\n", "")
    recipes = re.findall(r"^ +torchmap (.*--gt-columns.*)", manual, re.M)
    assert len(recipes) == 3
    for recipe in recipes:
        status, out, err = run(f"{recipe} --json -")
        assert (status, err, json.loads(out)["map"]) == (0, "", HALF)


def test_errors_offer_the_flag(run, tmp_path):
    write_files(tmp_path, RECIPES)
    assert "--gt-columns" in run("-g label_2 -d kitti-results")[2]
    assert "--gt-columns" in run("-g gt/gt.txt -d det/det.txt")[2]
    assert "--det-columns" in run("-g visdrone -d visdrone-results --gt-columns x,y,w,h,...")[2]


def test_a_stated_size_wins_over_a_stale_one(run, tmp_path):
    header = "filename,width,height,class,xmin,ymin,xmax,ymax"
    write_files(tmp_path, DATA_SET | {"gt.csv": f"{header}\na.png,32,24,0,24,12,40,36"})
    _, out, err = run("-g gt.csv -d found --json -")
    assert json.loads(out)["map"] == 0 and "Hardly any detection" in err
    _, out, err = run("-g gt.csv -d found --image-size 64x48 --json -")
    assert json.loads(out)["map"] == 1 and "--image-size replaces" in err


def test_the_names_of_a_data_yaml_show_where_ids_end(run, tmp_path):
    results = [{"image_id": "a", "category_id": 1, "bbox": [24, 12, 16, 24], "score": 0.9}]
    write_files(tmp_path, DATA_SET | {"results.json": json.dumps(results)})
    _, out, err = run("-g data.yaml -d results.json --json -")
    assert json.loads(out)["map"] == 1 and "count from 1" in err


@pytest.mark.parametrize(
    "inputs, outputs",
    [
        ("-g data.yaml", "val.txt train.txt labels/a.txt labels/b.txt images/a.png link"),
        ("-g .", "labels/a.txt"),
        ("-g labels", "images/b.png found/a.txt link"),
        ("-g found --images .", "images/a.png"),
    ],
)
def test_no_output_replaces_an_input(inputs, outputs, run, tmp_path):
    write_files(tmp_path, DATA_SET)
    (tmp_path / "link").symlink_to("labels/a.txt")
    for output in outputs.split():
        before = (tmp_path / output).read_bytes()
        status, _, err = run(f"{inputs} -d found --json {output}")
        assert status == 1 and "among the input files" in err
        assert (tmp_path / output).read_bytes() == before
    assert run("-g data.yaml -d found --json notes.txt")[0] == 0
