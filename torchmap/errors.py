"""The errors and the warning that torchmap raises, and the checks of single arguments."""

import inspect
import math
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

# A warning points past these packages, at the line of the user's program that called them.
_LIBRARIES = {"torchmap", "torch", "torchmetrics", "lightning", "pytorch_lightning", "transformers"}
_LIBRARIES |= {"contextlib", "functools"}


class InputError(ValueError):
    """An option, a tensor or a file cannot be scored. The message names the cause."""


class LimitError(InputError):
    """The input is beyond one of the documented limits."""


class TorchmapWarning(UserWarning):
    """The result stands, but something in the input deserves a look."""


def warn(message: str) -> None:
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, TorchmapWarning, stacklevel=level)


class Warner:
    """Warns of each topic once, however many batches and epochs repeat the mistake."""

    def __init__(self, silent: bool = False) -> None:
        self._silent, self._topics = silent, set[str]()

    def __call__(self, topic: str, message: str) -> None:
        if topic not in self._topics and not self._silent:
            self._topics.add(topic)
            warn(message)


def one_of(name: str, value: Any, choices: Iterable[Any]) -> Any:
    if value not in tuple(choices):
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
    return value


def numbers(name: str, values: Iterable[Any]) -> tuple[float, ...]:
    try:
        if isinstance(values, Mapping | str):  # which would be read by key, or by character
            raise TypeError
        checked = tuple(map(float, values))
    except (TypeError, ValueError):
        raise InputError(f"{name} takes a list of numbers; got {values!r}.") from None
    if any(map(math.isnan, checked)):
        raise InputError(f"{name} holds a NaN.")
    return checked


def fractions(name: str, values: Iterable[float]) -> tuple[float, ...]:
    checked = numbers(name, values)
    if not checked or min(checked) < 0 or max(checked) > 1:
        raise InputError(f"{name} must lie between 0 and 1 (0.5, not 50); got {list(checked)}.")
    return checked
