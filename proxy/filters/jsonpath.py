"""The subset of kubectl's JSONPath that names values: fields, keys, indexes, `[*]` and `[?()]`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, Self, cast

import msgspec

MAX_LENGTH = 512
MAX_STEPS = 32

_NAME = r"(?:\\.|[^\\.\[\]{}()'\"*?@=!<>,$\s])+"
_QUOTED = r"""'[^']*'|"[^"]*\""""
_STEP = re.compile(
    rf"""\.(?P<name>{_NAME})
    | \.?\[(?P<key>{_QUOTED})\]
    | \[(?P<index>-?[0-9]{{1,9}})\]
    | (?P<every>\[\*\])
    | \[\?\(\s*@(?P<subject>(?:\.{_NAME})+)\s*(?P<operator>==|!=)\s*
      (?P<literal>{_QUOTED}|true|false|-?(?:0|[1-9][0-9]{{0,17}}))\s*\)\]""",
    re.VERBOSE,
)


@dataclass(frozen=True, slots=True)
class _Key:
    name: str

    def follow(self, value: Any) -> Iterator[Any]:
        if isinstance(value, dict) and self.name in value:
            yield value[self.name]


@dataclass(frozen=True, slots=True)
class _Index:
    index: int

    def follow(self, value: Any) -> Iterator[Any]:
        if isinstance(value, list) and -len(value) <= self.index < len(value):
            yield value[self.index]


@dataclass(frozen=True, slots=True)
class _Every:
    def follow(self, value: Any) -> Iterator[Any]:
        if isinstance(value, list | dict):
            yield from value.values() if isinstance(value, dict) else value


@dataclass(frozen=True, slots=True)
class _Where:
    subject: "JsonPath"
    literal: bytes
    """As JSON, where true and 1 differ as they do not in Python."""
    equal: bool

    def follow(self, value: Any) -> Iterator[Any]:
        for item in value if isinstance(value, list) else ():
            for found in self.subject.values(item):
                if (msgspec.json.encode(found) == self.literal) is self.equal:
                    yield item


@dataclass(frozen=True, slots=True)
class JsonPath:
    steps: tuple[_Key | _Index | _Every | _Where, ...]
    source: str | tuple[str, ...] = field(compare=False)
    """The text that it was read from, or the keys that it was made of."""
    leading_keys: tuple[str, ...] = field(init=False, compare=False, repr=False)
    """The steps before the first index, `[*]` or `[?()]`. Most paths have no others."""
    _hash: int = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        keys = takewhile(lambda step: isinstance(step, _Key), self.steps)
        object.__setattr__(self, "leading_keys", tuple(cast(_Key, step).name for step in keys))
        object.__setattr__(self, "_hash", hash(self.steps))

    def __hash__(self) -> int:
        return self._hash  # Paths are looked up for every event, and hashing the steps is slow.

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a path, or raise a ValueError that points at the place."""
        if len(text) > MAX_LENGTH:
            raise ValueError(f"a path may have {MAX_LENGTH} characters, and this has {len(text)}")
        braced = text.startswith("{") and text.endswith("}")
        start = int(braced) + text.startswith("$", int(braced))
        path = text[start : len(text) - braced]
        if not path.startswith((".", "[")):
            path, start = "." + path, start - 1
        steps = []
        position = 0
        while position < len(path):
            if not (match := _STEP.match(path, position)):
                place = max(start + position, 0)
                raise ValueError(
                    f"cannot read {text!r} at character {place + 1}, {text[place:]!r}: expected "
                    """.field, ['key'], [0], [*] or [?(@.field=="value")]"""
                )
            steps.append(_step(match))
            position = match.end()
        if len(steps) > MAX_STEPS:
            raise ValueError(f"a path may have {MAX_STEPS} steps, and {text!r} has {len(steps)}")
        return cls(tuple(steps), text)

    @classmethod
    def of_keys(cls, *keys: str) -> Self:
        return cls(tuple(_Key(key) for key in keys), keys)

    def values(self, document: Any) -> list[Any]:
        for key in self.leading_keys:
            if type(document) is not dict or key not in document:
                return []
            document = document[key]
        found = [document]
        for step in self.steps[len(self.leading_keys) :]:
            found = [child for parent in found for child in step.follow(parent)]
        return found


def _step(match: re.Match[str]) -> _Key | _Index | _Every | _Where:
    if match["name"]:
        return _Key(re.sub(r"\\(.)", r"\1", match["name"]))
    if match["key"]:
        return _Key(match["key"][1:-1].replace("\\.", "."))
    if match["index"]:
        return _Index(int(match["index"]))
    if match["every"]:
        return _Every()
    text = match["literal"]
    literal = msgspec.json.encode(text[1:-1]) if text[0] in "'\"" else text.encode()
    return _Where(JsonPath.parse(match["subject"]), literal, match["operator"] == "==")
