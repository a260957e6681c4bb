"""`compute()` with its sync on two ranks, against torchmetrics on its faster back end."""

from __future__ import annotations

import json
from datetime import timedelta
from pathlib import Path

import cases
import torch
import torch.distributed as dist
import torchmetrics.detection
from measure import Measurement, is_gpu, make_current, seconds_of, with_peak_memory

from torchmap.scoring import ranks as distributed

RANKS = 2


def obstacle(device: str) -> str | None:
    """Why the ranks cannot run on this kind of device, if they cannot."""
    gpus = torch.cuda.device_count() if is_gpu(device) else 0
    if device == "cpu" or gpus >= RANKS:
        return None
    return f"NCCL needs a CUDA GPU for each of {RANKS} ranks, and found {gpus}"


def race_ranks(setup: cases.Setup) -> tuple[dict[str, Measurement], float]:
    """The measurements of the first rank, and the bytes that it sends for each detection."""
    arguments = setup.shape, setup.seed, setup.folder, is_gpu(setup.device)
    torch.multiprocessing.spawn(_on_rank, arguments, RANKS)
    measured, size = json.loads((setup.folder / "outcome.json").read_text())
    return {name: Measurement(*values) for name, values in measured.items()}, size


def _on_rank(rank: int, shape: cases.Shape, seed: int, folder: Path, on_gpus: bool) -> None:
    torch.set_num_threads(1)  # as torchrun does
    backend, device = ("nccl", f"cuda:{rank}") if on_gpus else ("gloo", "cpu")
    make_current(device)
    store = (folder / "store").as_uri()
    dist.init_process_group(backend, store, timedelta(minutes=10), RANKS, rank)
    preds, targets = (side[rank::RANKS] for side in cases.Setup(shape, seed, device).epoch())
    steps, sent, pack = cases.batches(preds, targets), [], distributed.pack
    distributed.pack = lambda share: sent.append(pack(share)) or sent[-1]

    def timed(**options: object) -> tuple[float, float, float]:
        metric = cases.fed(steps, **options).to(device)

        def run() -> float:
            dist.barrier(device_ids=[rank] if on_gpus else None)
            return seconds_of(metric.compute, device)

        return with_peak_memory(run, device)

    ours = sorted(timed() for _ in range(5))[2]
    theirs = timed(kind=torchmetrics.detection.MeanAveragePrecision, backend="faster_coco_eval")
    if rank == 0:
        size = sum(map(len, sent)) / 5 / sum(len(pred["labels"]) for pred in preds)
        (folder / "outcome.json").write_text(
            json.dumps([{"torchmap": ours, "torchmetrics": theirs}, size])
        )
    dist.destroy_process_group()
