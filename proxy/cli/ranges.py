"""`shardwatch ranges`."""

import sys
from enum import StrEnum
from typing import Annotated

import typer

from hashring import ShardSelector, equal_ranges
from proxy.cli.options import examples, flag
from proxy.filters.shard import MAX_SHARDS

EXAMPLES = examples("shardwatch ranges 4", "shardwatch ranges 16 --field uid")


class Field(StrEnum):
    UID = "uid"
    NAMESPACE = "namespace"


def command(
    count: Annotated[int, typer.Argument(metavar="N", help="How many.", min=1, max=MAX_SHARDS)],
    field: Annotated[
        Field, flag("field", "What the ranges divide. For namespaces, prefer shardBy=namespace.")
    ] = Field.UID,
) -> None:
    """Print N equal shardSelector expressions, one a line."""
    if field is Field.NAMESPACE:
        print(
            "warning: the hash of a shardSelector puts similar names, such as tenant-000 to "
            f"tenant-039, into one shard. `shard=0-of-{count}&shardBy=namespace` spreads them out",
            file=sys.stderr,
        )
    for hashes in equal_ranges(count):
        print(ShardSelector(f"object.metadata.{field}", (hashes,)))
