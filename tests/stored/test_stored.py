"""What released versions stored keeps opening, and today's form names none of our insides.

`format_1.zip` was written by 0.2.0, with the values that it gave. The loose files are 0.1.0's
state and pickle, and a run, of `scene(7)`.
"""

import io
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from support.scenes import assert_same, fed, scene, with_ids

from torchmap import InputError, MeanAveragePrecision, Protocol, evaluate, load

HERE = Path(__file__).parent
ARCHIVE = zipfile.ZipFile(HERE / "format_1.zip")
EXPECTED = json.loads(ARCHIVE.read("expected.json"))
pytestmark = pytest.mark.filterwarnings("ignore::torchmap.errors.TorchmapWarning")


def having(file):
    return [name for name in EXPECTED if f"{name}/{file}" in ARCHIVE.namelist()]


def stored(name, file):
    return io.BytesIO(ARCHIVE.read(f"{name}/{file}"))


def assert_as_released(result, name):
    expected = EXPECTED[name]
    assert list(result.image_ids) == expected["image_ids"]
    assert result.scalars() == pytest.approx(expected["scalars"], abs=1e-12)


def assert_holds_its_images(metric, name):
    """A state is scored by today's rules, under which such targets take 0.53 of their box."""
    if name == "keypoints without areas":
        run = load(stored(name, "run.npz"))
        assert_same(metric.evaluate(), load_without_areas(run))
    else:
        assert_as_released(metric.evaluate(), name)


def load_without_areas(run):
    def images(rows, keys):
        return [{key: getattr(image, key) for key in keys} for image in rows.by_image()]

    shapes = "boxes", "keypoints", "labels"
    preds = images(run.inputs.detections, (*shapes, "scores"))
    return evaluate(preds, images(run.inputs.targets, (*shapes, "iscrowd")), iou_type="keypoints")


class Naming(pickle.Unpickler):
    names = frozenset()

    def find_class(self, module, name):
        self.names |= {f"{module}.{name}"} if module.startswith("torchmap") else set()
        return super().find_class(module, name)


def pickled_again(metric):
    unpickler = Naming(io.BytesIO(pickle.dumps(metric)))
    twin = unpickler.load()
    assert unpickler.names == {"torchmap.metric.MeanAveragePrecision"}
    return twin


@pytest.mark.parametrize("name", having("run.npz"))
def test_runs(name, tmp_path):
    assert_as_released(run := load(stored(name, "run.npz")), name)
    run.save(tmp_path / "again.npz")
    assert_as_released(again := load(tmp_path / "again.npz"), name)
    assert str(again) == str(run) and again.image_files == run.image_files


@pytest.mark.parametrize("name", having("state.pt"))
def test_states_and_pickles(name):
    options = dict(EXPECTED[name]["options"])
    if isinstance(options.get("protocol"), dict):
        implied = "drops_empty_detections", "drops_empty_targets", "reports_frequencies"
        options["protocol"] = Protocol(**options["protocol"], **dict.fromkeys(implied, True))
    metric = MeanAveragePrecision(**options)
    metric.load_state_dict(torch.load(stored(name, "state.pt"), weights_only=True))
    unpickled = pickle.load(stored(name, "metric.pickle"))
    for each in (metric, unpickled, pickled_again(metric), pickled_again(unpickled)):
        assert_holds_its_images(each, name)
        assert each.iou_thresholds == metric.iou_thresholds and each.protocol == metric.protocol


@pytest.mark.parametrize("name", having("rest.pt"))
def test_pickles_with_a_ground_truth_go_on(name, tmp_path, monkeypatch):
    ARCHIVE.extractall(tmp_path, [file for file in ARCHIVE.namelist() if file.startswith("set/")])
    monkeypatch.chdir(tmp_path)
    metric = pickle.load(stored(name, "metric.pickle"))
    twin = pickled_again(metric)
    for each in (metric, twin):
        each.update(torch.load(stored(name, "rest.pt"), weights_only=True))
        assert_as_released(each.evaluate(), name)
        monkeypatch.chdir(HERE)  # today's pickle needs no picture


def test_the_first_version():
    preds, targets = scene(7)
    expected, metric = evaluate(preds, with_ids(targets)), MeanAveragePrecision()
    metric.load_state_dict(torch.load(HERE / "state_dict_1.pt", weights_only=True))
    assert_same(metric.evaluate(), expected)
    assert_same(pickle.loads((HERE / "metric_1.pickle").read_bytes()).evaluate(), expected)
    assert_same(load(HERE / "evaluation_1.npz"), expected)


def test_a_run_that_lost_any_column_is_refused(tmp_path):
    fed(*scene(0)).evaluate().save(path := tmp_path / "run.npz")
    arrays = dict(np.load(path))
    for lost in arrays:
        np.savez(path, **{name: array for name, array in arrays.items() if name != lost})
        with pytest.raises(InputError, match="damaged"):
            load(path)


def test_a_part_of_a_result_is_saved_as_that_part(tmp_path):
    result = load(stored("keypoints", "run.npz"))["keypoints"]
    for part in (result, fed(*scene(0), average="micro").evaluate().by_class):
        part.save(tmp_path / "part.npz")
        assert_same(load(tmp_path / "part.npz"), part)
