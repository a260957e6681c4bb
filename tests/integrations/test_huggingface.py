"""`TrainerMetrics` inside the real `Trainer`, with real processors."""

import os
import pickle
import sys
import warnings
from unittest import mock

import pytest
import torch.distributed as dist
import transformers
from support import ROOT
from support.detectors import PROCESSORS, data, trainer_for
from support.processes import torchrun

from torchmap import InputError, TorchmapWarning, TrainerMetrics, evaluate

MODES = [{}, {"eval_do_concat_batches": False}, {"batch_eval_metrics": True}]


@pytest.mark.parametrize("images", [8, 9, 11])
@pytest.mark.parametrize("arguments", MODES, ids=str)
@pytest.mark.parametrize("kind", PROCESSORS)
def test_any_mode_gives_the_right_numbers(kind, arguments, images, tmp_path):
    expected = evaluate(*data(images))
    trainer = trainer_for(
        TrainerMetrics(PROCESSORS[kind]()), kind, tmp_path, None, images, **arguments
    )
    for _ in range(2):
        values = trainer.evaluate()
        assert {k: values[f"eval_{k}"] for k in expected.scalars()} == pytest.approx(
            expected.scalars()
        )
    by_name = [values[f"eval_map_{key}"] for key in ("cat", "small_1", "a_b")]
    assert by_name == pytest.approx(expected.per_class()["ap"].tolist())


def test_boxes_that_are_fractions_of_the_image(tmp_path):
    trainer = trainer_for(
        TrainerMetrics(PROCESSORS["padded"]()), "padded", tmp_path, of_canvas=False
    )
    with pytest.warns(TorchmapWarning, match="boxes_of='image'"):
        assert trainer.evaluate()["eval_map"] == pytest.approx(evaluate(*data()).scalars()["map"])


def test_missing_labels_are_never_scored(tmp_path):
    metrics = TrainerMetrics(PROCESSORS["padded"]())
    trainer = trainer_for(metrics, "padded", tmp_path)
    outputs = tuple(trainer.model(None, trainer.eval_dataset[:4]).values())
    with pytest.raises(InputError, match=r"other numbers of labels.*attach"):
        metrics(transformers.EvalPrediction(outputs, trainer.eval_dataset[:3]))


def interrupt_and_evaluate(folder, attached, arguments):
    """A model with other boxes is stopped halfway. None of them may be scored."""
    metrics = TrainerMetrics(PROCESSORS["padded"](), boxes_of="canvas")
    trainer = trainer_for(metrics, "padded", folder, images=16, **arguments)
    if attached:
        metrics.attach(trainer)
    forward, expected = trainer.model.forward, evaluate(*data(16)).scalars()["map"]

    def failing(pixel_values, labels):
        if labels[0]["image_id"] >= 8:
            raise KeyboardInterrupt
        outputs = forward(pixel_values, labels)
        return outputs | {"pred_boxes": outputs["pred_boxes"] / 2}

    for _ in range(2):
        with mock.patch.object(trainer.model, "forward", failing), pytest.raises(KeyboardInterrupt):
            trainer.evaluate()
        assert trainer.evaluate()["eval_map"] == pytest.approx(expected)


@pytest.mark.parametrize("arguments", MODES, ids=str)
@pytest.mark.parametrize("attached", [False, True])
def test_an_interrupted_evaluation_leaves_nothing(attached, arguments, tmp_path):
    interrupt_and_evaluate(tmp_path, attached, arguments)


def test_an_interrupted_evaluation_leaves_nothing_on_two_ranks(tmp_path):
    torchrun(2, __file__, tmp_path, PYTHONPATH=os.pathsep.join([str(ROOT), str(ROOT / "tests")]))


def test_one_object_serves_two_trainers(tmp_path):
    metrics = TrainerMetrics(PROCESSORS["padded"]())
    trainers = {n: trainer_for(metrics, "padded", tmp_path, images=n) for n in (8, 11)}
    for trainer in trainers.values():
        metrics.attach(trainer)
    for images, trainer in trainers.items():
        expected = evaluate(*data(images)).scalars()["map"]
        assert trainer.evaluate()["eval_map"] == pytest.approx(expected)


def test_without_targets_no_frame_is_chosen(tmp_path):
    trainer = trainer_for(TrainerMetrics(PROCESSORS["padded"]()), "padded", tmp_path, images=8)
    for label in trainer.eval_dataset:
        label.update({key: label[key][:0] for key in ("boxes", "class_labels", "area", "iscrowd")})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert trainer.evaluate()["eval_map"] == -1
    assert not [warning for warning in caught if "boxes_of" in str(warning.message)]


def test_an_unknown_family_is_refused_before_training():
    with pytest.raises(InputError, match=r"GroundingDinoImageProcessor.*activation="):
        TrainerMetrics(transformers.GroundingDinoImageProcessor())


if __name__ == "__main__":
    dist.init_process_group("gloo")
    for mode in MODES:
        interrupt_and_evaluate(sys.argv[1], True, mode)
    dist.destroy_process_group()


def test_a_pickled_copy_works(tmp_path):
    metrics = pickle.loads(pickle.dumps(TrainerMetrics(PROCESSORS["padded"]())))
    values = trainer_for(metrics, "padded", tmp_path).evaluate()
    assert values["eval_map"] == pytest.approx(evaluate(*data()).scalars()["map"])
