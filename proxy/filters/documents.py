"""Whole objects, for the two filters that can read any value: `paused` and `onChange`."""

from functools import lru_cache
from typing import Any

import msgspec
import orjson

from proxy.kube.record import Record


@lru_cache(maxsize=4)
def document(record: Record) -> Any:
    """Decode an object. The cache spans one change, whichever filters ask."""
    try:
        return orjson.loads(record.body)
    except orjson.JSONDecodeError:  # It stops at 1,024 levels, and the API server at 10,000.
        return msgspec.json.decode(record.body)
