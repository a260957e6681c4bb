import json
from pathlib import Path

import pytest
from support.scenes import fed, scene, with_ids

from torchmap import InputError
from torchmap.io import write_coco
from torchmap.results.writing import write_whole


@pytest.fixture
def metric():
    preds, targets = scene(0)
    return fed(preds, with_ids(targets))


def test_write_coco_replaces_only_its_own_ground_truth(metric, tmp_path):
    results, ours, theirs = (tmp_path / f"{name}.json" for name in ("results", "ours", "theirs"))
    for _ in range(2):
        write_coco(metric, results, ground_truth=ours)
    theirs.write_text(edited := json.dumps(json.loads(ours.read_text()), indent=1))
    results.unlink()
    for path, truth in ((results, theirs), (theirs, None)):
        with pytest.raises(InputError, match="outputs, so it would be lost"):
            write_coco(metric, path, ground_truth=truth)
    assert theirs.read_text() == edited and not results.exists()


def test_two_outputs_may_not_name_one_file(metric, tmp_path):
    (tmp_path / "link.json").symlink_to("results.json")
    with pytest.raises(InputError, match="name one file"):
        write_coco(metric, tmp_path / "results.json", ground_truth=tmp_path / "link.json")


def test_a_failed_write_changes_nothing(tmp_path, monkeypatch):
    (first := tmp_path / "first").write_text("old")
    write = Path.write_bytes

    def fill_the_disk(path, content):
        write(path, content[:1])
        if content == b"second":
            raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        write_whole((first, b"first"), (tmp_path / "second", b"second"))
    assert list(tmp_path.iterdir()) == [first] and first.read_text() == "old"
