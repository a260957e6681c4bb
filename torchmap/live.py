"""Lists and dicts that report every change, so that an option can be edited in place."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

_CHANGES = "__setitem__ __delitem__ __iadd__ __imul__ __ior__ append clear extend insert pop"
_CHANGES += " popitem remove reverse setdefault sort update"


def live(value: Any, assign: Callable[[Any], None]) -> Any:
    """A copy of `value` that is passed to `assign` whenever it or anything inside it changes."""

    def watched(part: Any) -> Any:
        if isinstance(part, dict):
            part = _LiveDict({key: watched(entry) for key, entry in part.items()})
        elif isinstance(part, list):
            part = _LiveList(map(watched, part))
        else:
            return part
        part.report = lambda: assign(whole)
        return part

    whole = watched(value)
    return whole


def _reporting(kind: Any) -> Any:
    """A subclass of `list` or `dict`, whose copies and pickles are plain."""

    def and_report(method: Callable[..., Any]) -> Callable[..., Any]:
        def change(self: Any, *args: Any, **kwargs: Any) -> Any:
            result = method(self, *args, **kwargs)
            self.report()
            return result

        return change

    methods = {n: and_report(getattr(kind, n)) for n in _CHANGES.split() if hasattr(kind, n)}
    methods["__reduce__"] = lambda self: (kind, (kind(self),))
    return type(f"Live{kind.__name__.title()}", (kind,), methods)


_LiveList, _LiveDict = _reporting(list), _reporting(dict)
