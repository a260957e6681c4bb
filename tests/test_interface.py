"""What editors, type checkers and configuration files see."""

import re
from typing import get_args

import pytest
from lightning.pytorch.cli import LightningCLI
from support import ROOT
from support.processes import python
from support.replay import replay
from support.scenes import scene

import torchmap
from torchmap import geometry, options, protocols
from torchmap.engine.rules import MATCHING_RULES

PROGRAM = """
from torchmap import MeanAveragePrecision, MeanAveragePrecisionCallback, evaluate
from torchmap import evaluat  # wrong
evaluate([], [], protocol="voc", iou_type=("bbox", "segm"), class_names=["cat"]).scalars()
MeanAveragePrecision("xywh", nms_iou_threshold=0.5, sync_on_compute=False)
MeanAveragePrecisionCallback(train=True, average="micro")
evaluate([], [], protocl="voc")  # wrong
evaluate([], [], protocol="pascal")  # wrong
MeanAveragePrecision(box_format="yxyx")  # wrong
MeanAveragePrecision(nms_threshold=0.5)  # wrong
MeanAveragePrecisionCallback(class_metric=True)  # wrong
"""


def test_mypy_rejects_what_is_misspelt(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    check = "import sys, mypy.api; print(mypy.api.run(sys.argv[1:])[0])"
    output = python("-c", check, tmp_path / "program.py", cwd=ROOT)
    wrong = {n for n, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert set(map(int, re.findall(r"program.py:(\d+): error", output))) == wrong


@pytest.mark.parametrize(
    "names, table",
    [
        (options.IouType, geometry.KINDS),
        (options.BoxFormat, options.BOX_WIDTHS),
        (protocols.Matching, MATCHING_RULES),
        (protocols.ProtocolName, protocols.PROTOCOLS),
    ],
)
def test_the_literals_name_what_the_tables_hold(names, table):
    assert set(get_args(names)) == table.keys()


def test_lightning_cli_configures_the_callback(monkeypatch):
    monkeypatch.setattr("sys.argv", ["train.py"])
    given = {"train": True, "protocol": "voc", "class_names": ["a"], "iou_thresholds": [0.6]}
    callback = {"class_path": "torchmap.MeanAveragePrecisionCallback", "init_args": given}
    settings = {"trainer": {"callbacks": [callback], "accelerator": "cpu", "logger": False}}
    cli = LightningCLI(type(replay()), args=settings, run=False, seed_everything_default=False)
    rules = cli.trainer.callbacks[0].options.rules
    assert (rules.name, rules.iou_thresholds) == ("Pascal VOC", (0.6,))
    assert "protocol: voc" in cli.parser.dump(cli.config)


def test_only_what_is_meant_for_users_is_public():
    names = {}
    exec("import io\nfrom torchmap import *", names)
    assert names["io"].__name__ == "io" and torchmap.io.read_names
    documented = "".join((ROOT / "docs" / n).read_text() for n in ("metric.md", "analysis.md"))
    named = set(re.findall(r"\bresult\.(\w+)", documented))
    assert len(named) > 10 and named <= set(dir(torchmap.evaluate(*scene(0))))
