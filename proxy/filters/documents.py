"""Whole objects, for the two filters that can read any value: `paused` and `onChange`."""

from functools import lru_cache
from typing import Any

import orjson

from proxy.kube.record import Record
from proxy.wire import odd_json


@lru_cache(maxsize=4)
def document(record: Record) -> Any:
    """Decode an object. The cache spans one change, whichever filters ask."""
    try:
        return orjson.loads(record.body)
    except orjson.JSONDecodeError:  # It also stops at 1,024 levels, and the API server at 10,000.
        return odd_json.loads(record.body)
