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


class Measurement(NamedTuple):
    seconds: float
    megabytes: float


def _resident(key: str) -> float:
    return (
        int(re.findall(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6
    )


def with_peak_memory(run: Callable[[], Any]) -> tuple[Any, float]:
    """The result, and how far the resident set rose above its size before the call."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _resident("VmRSS")
    return run(), _resident("VmHWM") - before


def race(runners: dict[str, Callable[[], Any]], budget: float = 4.0) -> dict[str, Measurement]:
    """Medians of interleaved runs, after a first one that warms up and gives the memory."""
    seconds: dict[str, list[float]] = {name: [] for name in runners}
    with contextlib.redirect_stdout(io.StringIO()):
        first = {name: with_peak_memory(run) for name, run in runners.items()}
        values = {name: value for name, (value, _) in first.items() if isinstance(value, float)}
        assert all(abs(a - b) < 1e-6 for a in values.values() for b in values.values()), values
        deadline = time.perf_counter() + budget
        for turn in range(31):
            if turn >= 5 and time.perf_counter() > deadline:
                break
            for name, run in runners.items():
                start = time.perf_counter()
                run()
                seconds[name].append(time.perf_counter() - start)
    return {name: Measurement(statistics.median(seconds[name]), first[name][1]) for name in runners}
