"""Durations as Go writes them, and sizes as Kubernetes does."""

import re

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_PART = re.compile(r"([0-9]{1,12}(?:\.[0-9]{0,12})?|\.[0-9]{1,12})(ns|us|µs|ms|s|m|h)")
_DURATION = re.compile(f"(?:{_PART.pattern}){{1,6}}")
_BYTES = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30}
_SIZE = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,9})?)(|k|M|G|Ki|Mi|Gi)")


def parse_duration(text: str) -> float:
    """Return seconds, or raise ValueError."""
    if not _DURATION.fullmatch(text):
        raise ValueError(f"{text!r} is not a duration with a unit, such as 500ms, 2s or 1m30s")
    return sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(text))


def parse_size(text: str) -> int:
    """Return bytes, or raise ValueError."""
    if not (match := _SIZE.fullmatch(text)):
        raise ValueError(f"{text!r} is not a size such as 512Ki, 64Mi or 1Gi")
    return int(float(match[1]) * _BYTES[match[2]])
