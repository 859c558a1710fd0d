"""Readers for the kinds of value that several parts of the config file have."""

from collections.abc import Callable
from typing import TypeVar

from proxy.config.document import Value
from proxy.kube.units import parse_duration

T = TypeVar("T")


def scalar(parse: Callable[[str], T]) -> Callable[[Value], T]:
    return lambda value: value.scalar(parse)


def duration_from(least: float) -> Callable[[Value], float]:
    def parse(text: str) -> float:
        if (seconds := parse_duration(text)) < least:
            raise ValueError(f"must be at least {least}s")
        return seconds

    return scalar(parse)
