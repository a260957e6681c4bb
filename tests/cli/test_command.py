import contextlib
import csv
import io
import json
import os
import subprocess
import sys

import pytest
from support.folders import NAMES, coco_content, file_scene, write_json, write_text
from support.processes import python
from support.scenes import mask_scene

from torchmap import analysis, evaluate
from torchmap.cli.arguments import main

PREDS, TARGETS = file_scene()


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_text(tmp_path / "gt", TARGETS)
    write_text(tmp_path / "dt", PREDS, names=None)
    (tmp_path / "model.names").write_text("\n".join(NAMES), "utf-8")

    def call(flags=""):
        try:
            status = main(f"-g gt -d dt -n model.names {flags}".split())
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return call


@pytest.mark.parametrize(
    "flags, options",
    [
        ("", {}),
        ("--coco --device cpu", {}),
        ("-i 0.5 -p 0", {"iou_thresholds": [0.5], "interpolation": "continuous"}),
        ("-i 0.3 0.6 -p 11", {"iou_thresholds": [0.3, 0.6], "interpolation": "11-point"}),
        (
            "--protocol voc07 --matching best-overlap",
            {"protocol": "voc07", "matching": "best-overlap"},
        ),
        ("--max-det 5 --nms 0.4", {"max_detection_thresholds": [1, 5], "nms_iou_threshold": 0.4}),
        ("-i 0.05 -i 0.07 --report out.html", {"iou_thresholds": [0.05, 0.07]}),
        ("--max-det 0", {"max_detection_thresholds": []}),
    ],
)
def test_json_holds_the_library_values(run, flags, options):
    status, out, err = run(f"{flags} -c 0.45 --json -")
    document, expected = json.loads(out), evaluate(PREDS, TARGETS, **options)
    assert (status, err) == (0, "")
    assert {key: document[key] for key in expected.scalars()} == expected.scalars()
    assert [row["tp"] for row in document["per_class"]] == analysis.operating_point(
        expected, 0.45
    ).per_class["tp"].tolist()


def test_tables_say_which_rules_made_them(run, tmp_path):
    status, out, _ = run("-i 0.5 -p 0 --json out.json --report out.html --bootstrap 10")
    assert status == 0 and "IoU 0.50, continuous AP" in out and "0.50:0.95" not in out
    assert all(word in out for word in ("traffic light", "TP", "FN", "precision", "95% intervals"))
    assert f"{json.loads((tmp_path / 'out.json').read_text())['map']:.4f}" in out
    assert (tmp_path / "out.html").read_text().startswith("<!doctype html>")


def test_names_stay_text(run, tmp_path):
    names = ["[red]x[/red]", "\x1b[2J", ":cat:"]
    write_text(tmp_path / "gt", TARGETS, names=names)
    (tmp_path / "model.names").write_text("\n".join(names))
    _, out, _ = run()
    assert "[red]x[/red]" in out and ":cat:" in out and "\x1b" not in out


def test_each_side_can_have_its_own_names(run, tmp_path):
    expected = run("--json -")[1]
    write_text(tmp_path / "gt", TARGETS, names=[2, 1, 0])
    (tmp_path / "gt.names").write_text("\n".join(NAMES[::-1]), "utf-8")
    found = run("--gt-names gt.names --json -")[1]
    assert json.loads(found)["map"] == pytest.approx(json.loads(expected)["map"])


def test_two_models_are_compared(run, tmp_path):
    better = [t | {"scores": t["labels"] * 0 + 1.0} for t in TARGETS]
    write_text(tmp_path / "better", better)
    row = json.loads(run("-d better --bootstrap 20 --json -")[1])["comparison"][0]
    assert row["b"] == 1 and 0 < row["low"] < row["difference"] < row["high"]
    assert "b: better" in run("-d better --bootstrap 20")[1]


@pytest.mark.parametrize(
    "flags, message",
    [
        ("-g nowhere", "nowhere: No such file"),
        ("-g dt", "line 1"),
        ("-i 50", "0.5, not 50"),
        ("--device nonsense", "--device nonsense"),
        ("--iou-type segm", "only boxes"),
        ("--json missing/out.json", "folder that exists"),
        ("--json model.names", "among the input files"),
        ("--json dt/img01.txt", "among the input files"),
        ("--json out --report out", "name one file"),
        ("--matches model.names", "among the input files"),
        ("--per-image gt/img01.txt", "among the input files"),
        ("--label-errors dt/img01.txt", "among the input files"),
        ("--matches out.csv --per-image out.csv", "name one file"),
        ("--matches - --json -", "Only one output"),
        ("--save -", "only JSON or CSV"),
        ("--max-det 0 10", "0 alone"),
        ("-d dt -d dt", "two to compare"),
    ],
)
def test_errors_are_short(run, flags, message):
    status, out, err = run(flags)
    assert status and not out and message in err and len(err.splitlines()) <= 2


def test_tables_are_written_as_csv(run, tmp_path):
    names = ["=1+1", "-a, b", "@c"]
    write_text(tmp_path / "gt", TARGETS, names=names)
    (tmp_path / "model.names").write_text("\n".join(names))
    status, out, _ = run("-c 0.45 --matches m.csv --per-image i.csv --label-errors e.csv")
    matches, images, errors = (
        list(csv.DictReader((tmp_path / f"{name}.csv").read_text().splitlines())) for name in "mie"
    )
    tp, fp, fn = (sum(row["outcome"] == key for row in matches) for key in ("TP", "FP", "FN"))
    assert status == 0 and f"{tp} TP, {fp} FP, {fn} FN" in out
    assert [sum(int(row[key]) for row in images) for key in ("tp", "fp", "fn")] == [tp, fp, fn]
    assert {row["name"] for row in matches + errors} == {f"'{name}" for name in names}

    expected = analysis.label_errors(evaluate(PREDS, TARGETS), None, confidence=0.45)
    assert [float(row["box_y2"]) for row in errors] == [box[3] for box in expected["box"]] != []
    assert all((row["boxes_x1"] == "") == (row["outcome"] == "FN") for row in matches)
    assert run("-c 0.45 --matches -")[1].encode() == (tmp_path / "m.csv").read_bytes()


@pytest.mark.parametrize("printed", ["", "--matches -", "--matches /dev/stdout"])
def test_files_are_written_though_nobody_reads_the_terminal(run, tmp_path, printed):
    outputs = {"--json": "a.json", "--report": "a.html", "--save": "a.npz", "--per-image": "a.csv"}
    flags = f"{printed} --max-det 1 {' '.join(map(' '.join, outputs.items()))}"
    assert "note: " in run("--max-det 1")[2]  # which comes before any file is written
    reader, writer = os.pipe()
    os.close(reader)
    command = [
        sys.executable,
        "-u",
        "-m",
        "torchmap",
        *f"-g gt -d dt -n model.names {flags}".split(),
    ]
    done = subprocess.run(command, stdout=writer, stderr=writer, timeout=120)
    os.close(writer)
    assert done.returncode == 0
    assert all((tmp_path / name).stat().st_size for name in outputs.values())


def test_help_needs_no_torch():
    code = "import sys, torchmap.cli.arguments; print('torch' in sys.modules)"
    assert python("-c", code).strip() == "False"
    assert "--iou-type" in python("-m", "torchmap", "--help")


def test_the_cpu_needs_no_torch(run, tmp_path):
    dataset, results = coco_content(*mask_scene(0, keep_boxes=True))
    write_json(tmp_path / "gt.json", dataset), write_json(tmp_path / "dt.json", results)
    calls = ["-g gt -d dt -n model.names --nms 0.5", "-g gt.json -d dt.json --iou-type segm"]
    code = (
        "import sys; from torchmap.cli.arguments import main;"
        f"print([main(f'{{c}} --bootstrap 5 --report r.html'.split()) for c in {calls}],"
        "'torch' in sys.modules)"
    )
    assert python("-c", code, cwd=tmp_path).endswith("[0, 0] False\n")


def test_saved_runs_reconcile_and_a_plain_stream(run, tmp_path):
    expected = json.loads(run("--save a.npz --reconcile voc --json -")[1])
    assert (
        expected["reconcile"][-1]["map"]
        == evaluate(PREDS, TARGETS, protocol="voc").scalars()["map"]
    )
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main(["-d", "a.npz"]) == 0
    assert f"{expected['map']:.4f}" in printed.getvalue()
    assert (
        json.loads(run("-d a.npz --report r.html --json -")[1])["comparison"][0]["difference"] == 0
    )
    again = json.loads(run("-d a.npz --protocol voc --json -")[1])["comparison"][0]
    assert again["a"] == again["b"] == expected["reconcile"][-1]["map"]


def test_a_saved_run_keeps_its_rules_and_heeds_the_ground_truth(run, capsys):
    def aps(text):
        return {row["name"]: row["ap"] for row in json.loads(text)["per_class"]}

    expected = run("--protocol voc --save a.npz --json -")[1]
    for flags in ("", "--protocol voc", "-g gt"):
        assert main(f"-d a.npz --json - {flags}".split()) == 0
        assert aps(out := capsys.readouterr().out) == aps(expected)
        # Without -n, the classes come in another order, which moves the last bit of their mean.
        assert json.loads(out)["map"] == pytest.approx(json.loads(expected)["map"], abs=1e-15)
    for flags, message in (("--protocol coco", "other rules"), ("-g nowhere", "No such file")):
        assert main(f"-d a.npz {flags}".split()) == 1 and message in capsys.readouterr().err
