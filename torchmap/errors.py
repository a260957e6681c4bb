"""The errors and the warning that torchmap raises."""

import warnings


class InputError(ValueError):
    """An option, a tensor or a file cannot be scored. The message names the cause."""


class LimitError(InputError):
    """The input is beyond one of the documented limits."""


class TorchmapWarning(UserWarning):
    """The result stands, but something in the input deserves a look."""


def warn(message: str) -> None:
    warnings.warn(message, TorchmapWarning, stacklevel=2)
