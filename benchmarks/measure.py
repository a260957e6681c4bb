"""Time runners side by side, and find the memory that each needs. Linux only."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import io
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch


class Measurement(NamedTuple):
    seconds: float
    megabytes: float
    gpu_megabytes: float


def resident(key: str) -> float:
    return (
        int(re.findall(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6
    )


def is_gpu(device: str) -> bool:
    return torch.device(device).type == "cuda"


def seconds_of(run: Callable[[], Any], device: str) -> float:
    """The time until the device has finished, without the work that it had queued before."""
    synchronize = torch.get_device_module(torch.device(device)).synchronize  # of the current one
    synchronize()
    start = time.perf_counter()
    run()
    synchronize()
    return time.perf_counter() - start


def with_peak_memory(run: Callable[[], Any], device: str) -> tuple[Any, float, float]:
    """The result, and how many MB the resident set and a GPU's tensors rose during the call."""
    gc.collect()
    gpu_before = 0
    if is_gpu(device):
        torch.cuda.reset_peak_memory_stats(device)
        gpu_before = torch.cuda.memory_allocated(device)
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    result = run()
    gpu_peak = torch.cuda.max_memory_allocated(device) if is_gpu(device) else 0
    return result, resident("VmHWM") - before, (gpu_peak - gpu_before) / 1e6


def make_current(device: str) -> None:
    """Start CUDA on the device, so that waits and collectives refer to it."""
    if is_gpu(device):
        torch.cuda.set_device(torch.device(device).index or 0)
        torch.cuda.init()


def race(
    runners: dict[str, Callable[[], Any]], budget: float = 4.0, device: str = "cpu"
) -> dict[str, Measurement]:
    """Medians of interleaved runs, after a first one that warms up and gives the memory."""
    make_current(device)
    seconds: dict[str, list[float]] = {name: [] for name in runners}
    with contextlib.redirect_stdout(io.StringIO()):
        first = {name: with_peak_memory(run, device) for name, run in runners.items()}
        values = {name: value for name, (value, *_) in first.items() if isinstance(value, float)}
        assert all(abs(a - b) < 1e-6 for a in values.values() for b in values.values()), values
        deadline = time.perf_counter() + budget
        for turn in range(31):
            if turn >= 5 and time.perf_counter() > deadline:
                break
            for name, run in runners.items():
                seconds[name].append(seconds_of(run, device))
    return {
        name: Measurement(statistics.median(seconds[name]), *first[name][1:]) for name in runners
    }
