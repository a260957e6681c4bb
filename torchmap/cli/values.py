"""The types of the flags' values."""

import argparse
import math


def fraction(text: str) -> float:
    if not 0 <= (value := number(text)) <= 1:
        raise argparse.ArgumentTypeError(f"must be between 0 and 1 (0.5, not 50); got {text}")
    return value


def number(text: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number such as 0.5; got {text!r}")


def sigma(text: str) -> float | tuple[int | str, list[float]]:
    """One number, or a class with its numbers."""
    name, is_class, numbers = text.rpartition("=")
    if not is_class:
        return number(text)
    return int(name) if name.isdecimal() else name, list(map(number, numbers.split(",")))


def count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number from 0 up; got {text!r}")
    return int(text)


def size(text: str) -> tuple[int, int]:
    width, _, height = text.lower().partition("x")
    if not (width.isdecimal() and height.isdecimal() and int(width) and int(height)):
        raise argparse.ArgumentTypeError(f"expected WIDTHxHEIGHT, such as 640x480; got {text!r}")
    return int(width), int(height)
