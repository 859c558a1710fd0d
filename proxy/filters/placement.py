"""A view's rules in a form that is published beside its ranges, for `shardwatch owner` to read."""

import msgspec
import orjson

from proxy.filters.rules import Rule
from proxy.filters.views import View

PLACEMENT_ANNOTATION = "shardwatch.io/placement"


class _PublishedRule(msgspec.Struct, rename="camel", omit_defaults=True):
    pattern: str
    label_selector: str = ""
    field_selector: str = ""
    shard_by: str | None = None
    share_ownerless: bool | None = None
    shared_namespaces: frozenset[str] | None = None


def encode_placement(view: View) -> str:
    rules = msgspec.convert(view.rules, list[_PublishedRule], from_attributes=True)
    return orjson.dumps(msgspec.to_builtins(rules, order="deterministic")).decode()


def decode_placement(view_name: str, text: str) -> View:
    """Raise ValueError for what this release cannot read."""
    rules = msgspec.json.decode(text, type=list[_PublishedRule])
    return View(view_name, tuple(Rule(**msgspec.structs.asdict(rule)) for rule in rules))
