"""Hash ranges for sharded Kubernetes watches, as KEP-5866 defines them.

Every object hashes to a point in ``[0, 2**64)``, and a shard owns a range of those points:

>>> mine = shard_range(1, 4)
>>> hash_uid("0b6e1c1e-5f2a-4c57-9d0e-3a1f6c2b7d49") in mine
False
>>> print(ShardSelector(UID_FIELD, (mine,)))
shardRange(object.metadata.uid, '0x4000000000000000', '0x8000000000000000')
"""

from hashring.hashes import fnv1a64, hash_name, hash_uid
from hashring.ranges import (
    SPACE,
    HashRange,
    coverage,
    equal_ranges,
    gaps,
    intersect,
    merge,
    overlaps,
    shard_index,
    shard_range,
    subtract,
)
from hashring.recutting import recut
from hashring.selector import NAMESPACE_FIELD, UID_FIELD, SelectorError, ShardSelector
from hashring.weights import imbalance, weigh, weight_of

__all__ = [
    "NAMESPACE_FIELD",
    "SPACE",
    "UID_FIELD",
    "HashRange",
    "SelectorError",
    "ShardSelector",
    "coverage",
    "equal_ranges",
    "fnv1a64",
    "gaps",
    "hash_name",
    "hash_uid",
    "imbalance",
    "intersect",
    "merge",
    "overlaps",
    "recut",
    "shard_index",
    "shard_range",
    "subtract",
    "weigh",
    "weight_of",
]
