import contextlib
import os
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from support import DATA
from support.second_device import SecondDevice

from torchmap.arrays import backend

os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # for deterministic products on CUDA

# lvis and tidecv import OpenCV only to draw, and it needs system libraries that servers lack.
sys.modules["cv2"] = mock.MagicMock()
# MONAI 1.6 decorates two of its networks with this, which torch 2.16 no longer has.
vars(torch.jit).setdefault("interface", lambda kind: kind)


@pytest.fixture
def data():
    """The folder of public data, which is not part of the repository."""
    if not DATA.is_dir():
        pytest.skip("the public evaluation data is absent")
    return DATA


@pytest.fixture
def array(device):
    """Makes an engine array of the kind that `device` works on."""
    return lambda values, dtype="int64": backend.to_engine(np.array(values, dtype), device)


@pytest.fixture
def never_on_the_host(monkeypatch):
    """Small scenes go through the device's engine too."""
    monkeypatch.setattr(backend, "_FEW_FOR_A_DEVICE", 0)


@pytest.fixture(params=["numpy", "second", "cuda"])
def device(request, never_on_the_host):
    """The CPU, a simulated accelerator, and a GPU if there is one."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    with SecondDevice() if request.param == "second" else contextlib.nullcontext():
        yield {"numpy": "cpu", "second": "meta", "cuda": "cuda:0"}[request.param]
