"""YAML as Kubernetes' Go programs read it, for files that are theirs: kubeconfigs and manifests.

PyYAML's own rules differ. It refuses tabs that Go accepts, reads `1:30` and `2024-01-01` as a
number and a date, and writes the string `4821e07` without the quotes that Go needs.
"""

import base64
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import orjson
import yaml
from yaml._yaml import CParser
from yaml.composer import Composer
from yaml.resolver import BaseResolver

_TAG = "tag:yaml.org,2002:"
_UNQUOTED = "unquoted"
_WORDS = {
    spelling: meaning
    for words, meaning in (("null ~", None), ("y yes true on", True), ("n no false off", False))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_INTEGER = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|0|[1-9][0-9]*)")
_OCTAL = re.compile(r"[-+]?0[0-7]+")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_MOST_VALUES_FROM_ALIASES = 200_000


class _Composer(Composer, CParser, BaseResolver):
    """libyaml's parser, of which Go's is a port. Its composer would overflow the C stack."""

    def __init__(self, content: bytes | str) -> None:
        CParser.__init__(self, content)
        Composer.__init__(self)

    def resolve(self, kind: type, value: object, implicit: Any) -> str:
        return _UNQUOTED if kind is yaml.ScalarNode and implicit[0] else ""

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        event = self.peek_event()
        if isinstance(event, yaml.ScalarEvent | yaml.CollectionStartEvent):
            self.anchors.pop(event.anchor, None)  # Go lets an anchor's name be used again.
        return super().compose_node(parent, index)


def load_all(content: bytes | str) -> Iterator[Any]:
    """Read each document as JSON's types, or raise one of `document.YAML_ERRORS`."""
    with suppress(orjson.JSONDecodeError):  # YAML cannot read JSON's escapes for emoji.
        return iter([orjson.loads(content)])
    return _load_yaml(content)


def _load_yaml(content: bytes | str) -> Iterator[Any]:
    composer = _Composer(content)
    allowance = len(content) + _MOST_VALUES_FROM_ALIASES

    def convert(node: yaml.Node) -> Any:
        nonlocal allowance
        if (allowance := allowance - 1) < 0:
            raise _error(node, "its aliases expand to too many values")
        if isinstance(node, yaml.ScalarNode):
            return _scalar(node)
        if isinstance(node, yaml.SequenceNode):
            return [convert(item) for item in node.value]
        mapping: dict[str, Any] = {}
        for key, value_node in node.value:
            value = convert(value_node)
            if not isinstance(key, yaml.ScalarNode):
                raise _error(key, "a key must be a single value; is this a template?")
            if (key.tag, key.value) != (_UNQUOTED, "<<"):
                mapping[_key(key)] = value
                continue
            for merged in reversed(value if isinstance(value, list) else [value]):
                if not isinstance(merged, dict):
                    raise _error(value_node, "`<<` merges only mappings")
                mapping |= merged
        return mapping

    while composer.check_node():
        if node := composer.get_node():
            yield convert(node)


def _scalar(node: yaml.ScalarNode) -> Any:
    text: str = node.value
    if node.tag == f"{_TAG}binary":
        return base64.b64decode(text).decode()
    if node.tag != _UNQUOTED and node.tag.removeprefix(_TAG) not in (
        "null",
        "bool",
        "int",
        "float",
    ):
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


def _error(node: yaml.Node, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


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
