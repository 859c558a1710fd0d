"""A YAML file whose every value knows its place, so that an error can point at it.

Scalars are read as text and converted by their key's own parser. So `100` and `"100"` read the
same, and YAML's guesses (that `no` is false, or `1.10` a number) play no part.
"""

import difflib
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml

from proxy.kube.status import SetupError

T = TypeVar("T")

MAX_FILE_BYTES = 2**20
YAML_ERRORS = (yaml.YAMLError, RecursionError, ValueError, OverflowError)
"""PyYAML lets the last two out for an impossible escape or date."""

_MERGE = "tag:yaml.org,2002:merge"
_TAGGED = re.compile(r"(?:&\S+\s+)?!")
"""Matched against the source, as PyYAML leaves no trace of the tag in `! canary`."""
_BLANK_REST = re.compile(r"[ \t]*[#\r\n\0]")
_NULL = "tag:yaml.org,2002:null"
_START = yaml.Mark("", 0, 0, 0, None, 0)


class _Loader(yaml.SafeLoader):
    """Like Go, it accepts a tab wherever YAML's indentation does not count, as all through JSON."""

    def scan_to_next_token(self) -> None:
        super().scan_to_next_token()
        while self.peek() == "\t":
            ends_the_line = _BLANK_REST.match(self.buffer, self.pointer)
            if self.allow_simple_key and not (self.flow_level or ends_the_line):
                return
            self.forward()
            super().scan_to_next_token()


@dataclass(frozen=True, slots=True)
class Value:
    node: yaml.Node
    source: str
    path: str = ""

    @property
    def place(self) -> str:
        mark = self.node.start_mark
        return f"{self.source}:{mark.line + 1}:{mark.column + 1}" + (self.path and f": {self.path}")

    def error(self, problem: object) -> SetupError:
        return SetupError(f"{self.place}: {problem}")

    def scalar(self, parse: Callable[[str], T]) -> T:
        if not isinstance(self.node, yaml.ScalarNode):
            raise self.error("expected a single value, not a list or a mapping")
        mark = self.node.start_mark
        if _TAGGED.match(mark.buffer or "", mark.pointer):
            raise self.error("YAML reads a value that starts with '!' as a tag; put it in quotes")
        if self.node.tag == _NULL:
            raise self.error("the value is missing")
        try:
            return parse(self.node.value)
        except ValueError as problem:
            raise self.error(problem) from None

    def items(self) -> list["Value"]:
        """Read a list. A single value stands for a list of one."""
        if not isinstance(self.node, yaml.SequenceNode):
            return [] if self.node.tag == _NULL else [self]
        return [
            Value(item, self.source, f"{self.path}[{i}]") for i, item in enumerate(self.node.value)
        ]

    def entries(self) -> list[tuple["Value", "Value"]]:
        """Read a mapping as its keys and values, with `<<` merged in."""
        return list(self._entries(depth=0).values())

    def record(self, readers: Mapping[str, Callable[["Value"], Any]]) -> dict[str, Any]:
        """Read a mapping with known keys into keyword arguments. `x-` keys only hold anchors."""
        arguments = {}
        for key, value in self.entries():
            if (name := key.scalar(str)) in readers:
                arguments[re.sub("[A-Z]", r"_\g<0>", name).lower()] = readers[name](value)
            elif not name.startswith("x-"):
                raise key.error(f"unknown key {name!r}; {suggest(name, readers)}")
        return arguments

    def _entries(self, depth: int) -> dict[str, tuple["Value", "Value"]]:
        if self.node.tag == _NULL:
            return {}
        if not isinstance(self.node, yaml.MappingNode):
            raise self.error("expected a mapping: `key: value`, with a space after the colon")
        if depth > 4:
            raise self.error("merges with `<<` may nest 4 deep")
        own: dict[str, tuple[Value, Value]] = {}
        merged: dict[str, tuple[Value, Value]] = {}
        for key_node, node in self.node.value:
            key = Value(key_node, self.source, self.path)
            if key_node.tag == _MERGE:
                sources = Value(node, self.source, self.path).items()
                for source in dict.fromkeys(item.node for item in sources):
                    merged = Value(source, self.source, self.path)._entries(depth + 1) | merged
            elif (name := key.scalar(str)) in own:
                first_line = own[name][0].node.start_mark.line + 1
                raise key.error(f"{name!r} is already on line {first_line}; keep one of the two")
            else:
                own[name] = key, Value(node, self.source, f"{self.path}.{name}".lstrip("."))
        return merged | own


def read_document(file: Path) -> Value:
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
    except OSError as problem:
        raise SetupError(f"cannot read the config file {file}: {problem.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise SetupError(f"{file}: a config file may have {MAX_FILE_BYTES} bytes")
    if (document := parse_document(content, str(file))).node.tag == _NULL:
        raise SetupError(f"{file}: the file is empty; start it with `apiVersion: shardwatch/v1`")
    return document


def parse_document(text: bytes | str, source: str) -> Value:
    """Read one document of YAML or JSON, or raise a SetupError that starts with `source`.

    An empty text reads as an empty mapping.
    """
    try:
        documents = [node for node in yaml.compose_all(text, _Loader) if node.tag != _NULL]
    except YAML_ERRORS as problem:
        raise yaml_error(source, problem) from None
    if len(documents) > 1:
        raise Value(documents[1], source).error("a second YAML document; merge it into the first")
    return Value(documents[0] if documents else yaml.ScalarNode(_NULL, "", _START), source)


def yaml_error(file: Path | str, error: Exception, text: str = "") -> SetupError:
    """`text` is the file's, for libyaml's errors, which do not carry it."""
    if isinstance(error, RecursionError):
        return SetupError(f"{file}: nested too deeply")
    if not isinstance(error, yaml.MarkedYAMLError) or not error.problem_mark:
        return SetupError(f"{file}: not YAML in UTF-8: {str(error).splitlines()[0]}")
    mark = error.problem_mark
    problem = f"{error.context or ''} {error.problem}".strip()
    if "'\\t'" in problem:
        problem += "; use spaces, not tabs"
    elif "character that cannot start" in problem:  # libyaml names no character.
        problem += "; indent with spaces, not tabs, and quote a value that starts with @, % or `"
    elif "undefined alias" in problem or "scanning an alias" in problem or "'@'" in problem:
        problem += "; put a value that starts with * or @ in quotes"
    elif (position := (text := mark.buffer or text).find("\N{NO-BREAK SPACE}")) >= 0:
        problem += f"; line {len(text[: position + 1].splitlines())} has a no-break space"
    return SetupError(f"{file}:{mark.line + 1}:{mark.column + 1}: {problem}")


def suggest(word: str, choices: Collection[str]) -> str:
    if close := difflib.get_close_matches(word, choices, n=1):
        return f"did you mean {close[0]!r}?"
    return f"expected one of {', '.join(choices)}"


def parse_bool(text: str) -> bool:
    if (meaning := yaml.SafeLoader.bool_values.get(text.lower())) is None:
        raise ValueError(f"expected true or false, not {text!r}")
    return meaning


def parse_count(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9_]{0,17}", text):
        raise ValueError(f"expected a whole number from 1 up, not {text!r}")
    return int(text)
