"""Which records count. Ranks are simulated here; `on_ranks.py` runs real ones."""

import copy
import pickle

import numpy as np
import pytest
import torch
from accelerate.data_loader import BatchSamplerShard
from support.scenes import assert_same, fed, scene, target, with_ids
from torch.utils.data import BatchSampler, DistributedSampler

from torchmap import MeanAveragePrecision, TorchmapWarning, evaluate
from torchmap.scoring.identity import Records, choose_images
from torchmap.structures import Detections

PREDS, TARGETS = scene(6, images=40, objects=6, ties=False)
EMPTY = target([], iscrowd=[])
NOTHING = EMPTY | {"scores": torch.zeros(0)}


def reloaded(metric):
    metric.persistent(True)
    (twin := MeanAveragePrecision()).load_state_dict(metric.state_dict())
    return twin


COPIES = [lambda metric: metric, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), reloaded]


def counted(shards, preds=PREDS, targets=TARGETS, batch=4, twin=COPIES[0], rerun=lambda p: p):
    """The images that are scored, when each rank gets those of its shard."""
    ranks, detections = [], []
    for shard in shards:
        metric = fed([rerun(preds[i]) for i in shard], [targets[i] for i in shard], batch)
        contents = twin(metric).state.contents()
        ranks.append(Records.of(*contents[:3], None, among_ranks=True))
        detections.append(contents.batch.detections)
    whole = Detections.concat(detections)
    chosen = choose_images(ranks, lambda rows: {i: whole.of_images(slice(i, i + 1)) for i in rows})
    return np.concatenate(shards).astype(int)[chosen.records].tolist()


def detr_like(rng, images):
    """The same queries give much the same on every image."""
    corners, scores = rng.uniform(0, 500, (30, 2)), rng.uniform(0.01, 0.05, 30)
    return [
        {
            "boxes": np.hstack([corners, corners + 80]) + rng.normal(0, 3, (30, 4)),
            "scores": scores * rng.uniform(0.97, 1.03, 30),
            "labels": np.arange(30) % 2,
        }
        for _ in range(images)
    ]


def with_rounding(rng):
    def rerun(pred):
        order = rng.permutation(len(pred["labels"]))
        wobble = {k: rng.uniform(0.999, 1.001, pred[k].shape) for k in ("boxes", "scores")}
        return {key: (value * wobble.get(key, 1))[order] for key, value in pred.items()}

    return rerun


def own(number):
    return target([[number, 0, number + 50, 50]])


DATA_SETS = {
    "ordinary": lambda rng, n: [own(i) for i in range(n)],
    "backgrounds": lambda rng, n: [EMPTY if rng.random() < 0.7 else own(i) for i in range(n)],
    "a still camera": lambda rng, n: [own(0)] * n,
    "each picture twice": lambda rng, n: [own(i // 2) for i in range(n + n % 2)],
    "the whole set twice": lambda rng, n: [own(i) for i in range(n)] * 2,
    "a few scenes": lambda rng, n: [own(i) for i in rng.permutation(np.arange(n + 8) % 3).tolist()],
    "one image": lambda rng, n: [own(0)],
}


def accelerate_shard(images, ranks, rank, batch):
    batches = BatchSamplerShard(BatchSampler(range(images), batch, False), ranks, rank)
    return [image for batch in batches for image in batch]


SAMPLERS = {
    "torch": lambda n, ranks, rank, _: list(DistributedSampler(range(n), ranks, rank, False)),
    "shuffled": lambda n, ranks, rank, _: list(DistributedSampler(range(n), ranks, rank, seed=n)),
    "accelerate": accelerate_shard,
    "uneven": lambda n, ranks, rank, _: list(range(rank, n, ranks)),
    "stretches": lambda n, ranks, rank, _: np.array_split(range(n), ranks)[rank].tolist(),
    "none": lambda n, ranks, rank, _: list(range(n)),
}


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("data_set", DATA_SETS)
def test_padding_goes_and_no_real_image(data_set, sampler):
    rng = np.random.default_rng([len(data_set), len(sampler)])
    for trial in range(12):
        targets = DATA_SETS[data_set](rng, int(rng.integers(2, 30)))
        images, ranks, batch = len(targets), int(rng.integers(2, 9)), int(rng.choice([1, 2, 5, 64]))
        if sampler == "shuffled" and "twice" in data_set:
            targets = with_ids(targets)  # else a last picture's twin could come first, by chance
        shards = [SAMPLERS[sampler](images, ranks, rank, batch) for rank in range(ranks)]
        preds, twin = detr_like(rng, images), COPIES[trial % 4]
        kept = counted(shards, preds, targets, batch, twin, with_rounding(rng))
        assert sorted(kept) == list(range(images)), (images, ranks, batch)


@pytest.mark.parametrize("sampler", ["torch", "accelerate"])
@pytest.mark.parametrize("twin", COPIES)
def test_targets_of_their_own_prove_padding_whatever_the_predictions(sampler, twin):
    rng, targets = np.random.default_rng(0), [own(i) for i in range(25)]
    shards = [SAMPLERS[sampler](25, 3, rank, 4) for rank in range(3)]
    kept = counted(shards, PREDS, targets, 4, twin, lambda _: detr_like(rng, 1)[0])
    assert kept == list(range(25))


@pytest.mark.parametrize("seed", range(20))
def test_a_still_camera_under_a_steady_model_that_misses_some_frames(seed):
    rng = np.random.default_rng(seed)
    found = rng.permutation(12) < rng.integers(3, 10)
    hits = [own(0) | {"scores": torch.tensor([0.99 - frame / 2000])} for frame in range(12)]
    preds = [hit if is_found else NOTHING for hit, is_found in zip(hits, found)]
    kept = counted([range(0, 12, 2), range(1, 12, 2)], preds, [own(0)] * 12, 3)
    assert sorted(kept) == list(range(12))


def test_a_data_set_of_twins_with_the_same_predictions():
    preds, targets = detr_like(np.random.default_rng(0), 15) * 2, [*map(own, range(15))] * 2
    assert counted([range(0, 30, 2), range(1, 30, 2)], preds, targets, 16) == list(range(30))


def test_batches_that_are_added_image_by_image_in_half_precision():
    preds = [
        p | {"logits": torch.logit(torch.tensor(p["scores"]))}
        for p in detr_like(np.random.default_rng(0), 9)
    ]
    steps = iter(np.random.default_rng(1).integers(-1, 2, (16, 30)) / 32)

    def rerun(pred):
        return pred | {"scores": (pred["logits"] + torch.tensor(next(steps)) / 2).sigmoid()}

    shards = [accelerate_shard(9, 2, rank, 4) for rank in range(2)]
    assert counted(shards, preds, [EMPTY, *map(own, range(8))], 1, rerun=rerun) == list(range(9))


def test_an_empty_last_image_is_no_copy_of_an_empty_first():
    preds, targets = [NOTHING, *PREDS[:8], NOTHING], [EMPTY, *map(own, range(8)), EMPTY]
    assert counted([range(0, 10, 2), range(1, 10, 2)], preds, targets) == list(range(10))


def test_a_last_image_that_only_looks_like_the_first_stays():
    shards = [range(0, 10, 2), range(1, 10, 2)]
    assert counted(shards, targets=[EMPTY] * 10) == list(range(10))
    assert counted(shards, targets=[TARGETS[0]] * 10) == list(range(10))
    named = with_ids([*TARGETS[:9], TARGETS[0]])
    assert counted(shards, targets=named) == list(range(10))


def test_a_data_set_that_holds_each_picture_twice():
    shards = [range(0, 30, 2), range(1, 30, 2)]
    assert counted(shards, targets=TARGETS[:15] * 2, batch=15) == list(range(30))


def test_after_one_conflict_no_id_is_trusted():
    targets = [t if i % 4 == 0 else EMPTY for i, t in enumerate(TARGETS)]
    twice = with_ids(targets, [*range(20), *range(20)])
    assert_same(evaluate(PREDS, twice), evaluate(PREDS, targets))
    assert counted([range(20), range(20, 40)], targets=twice) == [
        i for pair in zip(range(20), range(20, 40)) for i in pair
    ]


def test_a_missed_reset_counts_both_epochs_and_warns_once():
    preds, targets = zip(*[pair for pair in zip(PREDS, TARGETS) if len(pair[0]["labels"])])
    both = [*(pred | {"boxes": pred["boxes"] + 0.25} for pred in preds), *preds]
    metric = fed(both, with_ids(targets) * 2)
    with pytest.warns(TorchmapWarning, match=r"reset\(\)") as caught:
        first, _ = metric.compute(), metric.compute()
    assert len(caught) == 1 and caught[0].filename == __file__
    assert first["map"] == pytest.approx(evaluate(both, targets * 2).scalars()["map"])
