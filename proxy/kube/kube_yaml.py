"""YAML as Kubernetes' Go programs read and write it. Every text of YAML is read here.

PyYAML's own rules differ. It refuses tabs that Go accepts, reads `1:30` and `2024-01-01` as a
number and a date, and writes the string `4821e07` without the quotes that Go needs. So only
libyaml's parser is used, of which Go's is a port.
"""

import base64
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import orjson
import yaml

MAX_DEPTH = 100
MAX_VALUES = 500_000
_CHARACTERS_A_VALUE = 100
"""A longer text counts as several values, as each alias of it is written out in full."""

UNQUOTED, QUOTED = "unquoted", "quoted"
"""The tags of scalars that were given none."""

_TAG = "tag:yaml.org,2002:"
_TYPED = (UNQUOTED, *(_TAG + name for name in ("null", "bool", "int", "float")))
_TOO_DEEP = f"nested too deeply: the limit is {MAX_DEPTH} levels"
_WORDS = {
    spelling: meaning
    for words, meaning in (("null ~", None), ("y yes true on", True), ("n no false off", False))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_INTEGER = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|0|[1-9][0-9]*)")
_OCTAL = re.compile(r"[-+]?0[0-7]+")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")


class _Anchored(NamedTuple):
    node: yaml.Node
    values: int
    levels: int


class _Composer:
    """Stops at the first value past a limit, and counts an alias as all that it stands for."""

    def __init__(self, content: bytes | str, max_values: int) -> None:
        self._events = yaml.parse(content, yaml.CBaseLoader)
        self._anchors: dict[str, _Anchored] = {}
        self._max_values = max_values
        self._values = 0

    def documents(self) -> Iterator[yaml.Node]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                self._anchors.clear()
                yield self._compose(event, depth=0).node

    def _compose(self, event: Any, depth: int) -> _Anchored:
        if isinstance(event, yaml.AliasEvent):
            if not (found := self._anchors.get(event.anchor or "")):
                raise _error(event, f"found undefined alias {event.anchor!r}")
            self._count(event, found.values, depth + found.levels)
            return found
        before, levels, mark = self._values, 0, event.start_mark
        node: yaml.Node
        if isinstance(event, yaml.ScalarEvent):
            self._count(event, 1 + len(event.value) // _CHARACTERS_A_VALUE, depth)
            tag = event.tag or (QUOTED if event.style else UNQUOTED)
            node = yaml.ScalarNode(tag, event.value, mark)
        else:
            self._count(event, 1, depth + 1)
            items, levels = [], 1
            while not isinstance(inner := next(self._events), yaml.CollectionEndEvent):
                item = self._compose(inner, depth + 1)
                items.append(item.node)
                levels = max(levels, item.levels + 1)
            if isinstance(event, yaml.SequenceStartEvent):
                node = yaml.SequenceNode("", items, mark)
            else:
                pairs = list(zip(items[::2], items[1::2], strict=True))
                node = yaml.MappingNode("", pairs, mark)
        composed = _Anchored(node, self._values - before, levels)
        if event.anchor:
            self._anchors[event.anchor] = composed
        return composed

    def _count(self, event: yaml.Event, values: int, depth: int) -> None:
        self._values += values
        if depth > MAX_DEPTH:
            raise _error(event, _TOO_DEEP)
        if self._values > self._max_values:
            limit = f"the limit is {self._max_values}, with what aliases stand for"
            raise _error(event, f"too many values: {limit}")


def compose_all(content: bytes | str, max_values: int) -> Iterator[yaml.Node]:
    """Read each document as nodes that know their place, or raise a YAMLError."""
    return _Composer(content, max_values).documents()


def load_all(content: bytes | str, max_values: int = MAX_VALUES) -> Iterator[Any]:
    """Read each document as JSON's types, or raise a YAMLError or a ValueError."""
    with suppress(orjson.JSONDecodeError):  # YAML cannot read JSON's escapes for emoji.
        return iter([_within_depth(orjson.loads(content))])
    return map(_convert, compose_all(content, max_values))


def is_null(node: yaml.Node) -> bool:
    return node.tag == UNQUOTED and _WORDS.get(node.value, ...) is None


def is_merge(key: yaml.Node) -> bool:
    return (key.tag, key.value) == (UNQUOTED, "<<")


def _within_depth(document: Any) -> Any:
    level = [document]
    for _ in range(MAX_DEPTH + 1):
        if not (level := [each for each in level if isinstance(each, dict | list)]):
            return document
        level = [item for each in level for item in (each.values() if type(each) is dict else each)]
    raise yaml.MarkedYAMLError(problem=_TOO_DEEP)


def _convert(node: yaml.Node) -> Any:
    if isinstance(node, yaml.ScalarNode):
        return _scalar(node)
    if isinstance(node, yaml.SequenceNode):
        return list(map(_convert, node.value))
    mapping: dict[str, Any] = {}
    for key, value_node in node.value:
        value = _convert(value_node)
        if not isinstance(key, yaml.ScalarNode):
            raise _error(key, "a key must be a single value; is this a template?")
        if not is_merge(key):
            mapping[_key(key)] = value
            continue
        for merged in reversed(value if isinstance(value, list) else [value]):
            if not isinstance(merged, dict):
                raise _error(value_node, "`<<` merges only mappings")
            mapping |= merged
    return mapping


def _scalar(node: yaml.ScalarNode) -> Any:
    text: str = node.value
    if node.tag == f"{_TAG}binary":
        return base64.b64decode(text).decode()
    if node.tag not in _TYPED:
        return text
    if text in _WORDS:
        return _WORDS[text]
    digits = text if text.startswith("_") else text.replace("_", "")
    with suppress(ValueError):  # Python refuses an integer of thousands of digits.
        if _OCTAL.fullmatch(digits):
            return int(digits, 8)
        if _INTEGER.fullmatch(digits) and abs(integer := int(digits, 0)) < 2**64:
            return integer
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return int(number) if number.is_integer() and abs(number) < 2**53 else number
    return text


def _key(node: yaml.ScalarNode) -> str:
    key = _scalar(node)
    return str(key).lower() if isinstance(key, bool) else str(key)


def _error(where: yaml.Node | yaml.Event, problem: str) -> yaml.MarkedYAMLError:
    mark: Any = where.start_mark
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent_text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    """Quote whatever any parser might take for a number, a date or a boolean."""
    ambiguous = text in _WORDS or re.match(r"[-+.]*[0-9_]|[-+]?\.", text)
    style = "|" if "\n" in text else '"' if ambiguous else None
    return dumper.represent_scalar(f"{_TAG}str", text, style)


_Dumper.add_representer(str, _represent_text)


def dump(document: object) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=2**30)
