"""A YAML file whose every value knows its place, so that an error can point at it.

Scalars are read as text and converted by their key's own parser. So `100` and `"100"` read the
same, and YAML's guesses (that `no` is false, or `1.10` a number) play no part.
"""

import difflib
import json
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import yaml

from proxy.kube import kube_yaml
from proxy.kube.kube_yaml import is_merge, is_null
from proxy.kube.status import SetupError

T = TypeVar("T")

MAX_FILE_BYTES = 2**20
MAX_VALUES = 50_000
YAML_ERRORS = (yaml.YAMLError, ValueError)
"""The second is for bytes that are no text."""

_NOTHING = yaml.ScalarNode(kube_yaml.UNQUOTED, "", yaml.Mark("", 0, 0, 0, None, 0))
_IDLE_TABS = re.compile(r"\t[ \t]*(?=[]}#\r\n]|\Z)")
_COLON_WITHOUT_SPACE = re.compile(r":[][{},]")
_EMOJI_AS_IN_JSON = re.compile(r"\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Value:
    node: yaml.Node
    source: str
    path: str = ""

    @property
    def place(self) -> str:
        mark = self.node.start_mark
        return f"{self.source}:{mark.line + 1}:{mark.column + 1}" + (self.path and f": {self.path}")

    @property
    def is_missing(self) -> bool:
        return is_null(self.node)

    @property
    def is_quoted(self) -> bool:
        return self.node.tag == kube_yaml.QUOTED

    def length_written_out(self) -> int:
        """The characters in all keys and values, with each alias counted as what it stands for."""
        return _length(self.node)

    def error(self, problem: object) -> SetupError:
        # A long value is cut out of the middle, as the advice comes last.
        return SetupError(
            re.sub(r"(?s)^(.{500}).+(.{500})$", r"\1...\2", f"{self.place}: {problem}")
        )

    def scalar(self, parse: Callable[[str], T]) -> T:
        if not isinstance(self.node, yaml.ScalarNode):
            raise self.error("expected a single value, not a list or a mapping")
        if self.node.tag not in (kube_yaml.UNQUOTED, kube_yaml.QUOTED):
            raise self.error("YAML reads a value that starts with '!' as a tag; put it in quotes")
        if is_null(self.node):
            raise self.error("the value is missing")
        try:
            return parse(self.node.value)
        except ValueError as problem:
            raise self.error(problem) from None

    def items(self) -> list["Value"]:
        """Read a list. A single value stands for a list of one."""
        if not isinstance(self.node, yaml.SequenceNode):
            return [] if is_null(self.node) else [self]
        return [
            Value(item, self.source, f"{self.path}[{i}]") for i, item in enumerate(self.node.value)
        ]

    def entries(self) -> list[tuple["Value", "Value"]]:
        """Read a mapping as its keys and values, with `<<` merged in."""
        return list(self._entries().values())

    def record(self, readers: Mapping[str, Callable[["Value"], Any]]) -> dict[str, Any]:
        """Read a mapping with known keys into keyword arguments. `x-` keys only hold anchors."""
        arguments = {}
        for key, value in self.entries():
            if (name := key.scalar(str)) in readers:
                arguments[re.sub("[A-Z]", r"_\g<0>", name).lower()] = readers[name](value)
            elif not name.startswith("x-"):
                raise key.error(f"unknown key {name!r}; {suggest(name, readers)}")
        return arguments

    def _entries(self) -> dict[str, tuple["Value", "Value"]]:
        if is_null(self.node):
            return {}
        if not isinstance(self.node, yaml.MappingNode):
            raise self.error("expected a mapping: `key: value`, with a space after the colon")
        own: dict[str, tuple[Value, Value]] = {}
        merged: dict[str, tuple[Value, Value]] = {}
        for key_node, node in self.node.value:
            key = Value(key_node, self.source, self.path)
            if is_merge(key_node):
                for source in Value(node, self.source).items():
                    for name, entry in replace(source, path=self.path)._entries().items():
                        merged.setdefault(name, entry)
            elif (name := key.scalar(str)) in own:
                first_line = own[name][0].node.start_mark.line + 1
                raise key.error(f"{name!r} is already on line {first_line}; keep one of the two")
            else:
                own[name] = key, Value(node, self.source, f"{self.path}.{name}".lstrip("."))
        return merged | own


def read_document(file: Path, first_line: str = "apiVersion: shardwatch/v1") -> Value:
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
    except OSError as problem:
        raise SetupError(f"cannot read the config file {file}: {problem.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise SetupError(f"{file}: a config file may have {MAX_FILE_BYTES} bytes")
    if (document := parse_document(content, str(file))).node is _NOTHING:
        raise SetupError(f"{file}: the file is empty; start it with `{first_line}`")
    return document


def parse_document(content: bytes | str, source: str, max_bytes: int = MAX_FILE_BYTES) -> Value:
    """Read one document of YAML or JSON, or raise a SetupError that starts with `source`.

    An empty text reads as an empty mapping.
    """
    text = ""
    try:
        text = (
            content if isinstance(content, str) else content.decode(json.detect_encoding(content))
        )
        documents = _compose(text, attempts=min(2 * max_bytes // (len(text) + 1), 1000))
    except YAML_ERRORS as problem:
        raise yaml_error(source, problem, text) from None
    if len(documents) > 1:
        raise Value(documents[1], source).error("a second YAML document; merge it into the first")
    return Value(documents[0] if documents else _NOTHING, source)


def _compose(text: str, attempts: int) -> list[yaml.Node]:
    while True:
        try:
            return [node for node in kube_yaml.compose_all(text, MAX_VALUES) if not is_null(node)]
        except yaml.scanner.ScannerError as refusal:
            attempts -= 1
            mended = refusal.problem_mark and _mended(text, refusal.problem_mark.index)
            if not mended or attempts <= 0:
                raise
            text = mended


def _mended(text: str, index: int) -> str | None:
    """Rewrite the spot that libyaml has refused, if its meaning is plain.

    Nothing that libyaml can read is ever touched, so no value can change.
    """
    if tabs := _IDLE_TABS.match(text, index):
        return text[:index] + " " + text[tabs.end() :]
    if _COLON_WITHOUT_SPACE.match(text, index):
        return f"{text[:index]}: {text[index + 1 :]}"
    if pair := _EMOJI_AS_IN_JSON.match(text, index - len(r"\u")):
        emoji: str = json.loads(f'"{pair[0]}"')
        return text[: pair.start()] + emoji + text[pair.end() :]
    return None


def _length(node: yaml.Node) -> int:
    if isinstance(node, yaml.ScalarNode):
        return len(node.value) + 1
    inner = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
    return sum(map(_length, inner)) + 1


def yaml_error(file: Path | str, error: Exception, text: str) -> SetupError:
    """`text` is the file's, in which to look for what cannot be seen."""
    if not isinstance(error, yaml.MarkedYAMLError):
        return SetupError(f"{file}: not YAML in UTF-8: {str(error).splitlines()[0]}")
    problem = f"{error.context or ''} {error.problem}".strip()
    mark = error.problem_mark
    near = text.split("\n")[max(mark.line - 1, 0) : mark.line + 1] if mark else []
    if any(line.lstrip().startswith(("```", "//")) for line in near):
        problem += "; remove the line that starts with ``` or //, as only # starts a comment"
    elif "character that cannot start" in problem or "a tab character" in problem:
        problem += (
            "; indent with spaces, not tabs, and put a value that starts with @ or % in quotes"
        )
    elif "undefined alias" in problem or "scanning an alias" in problem:
        problem += "; put a value that starts with * in quotes"
    elif (position := text.find("\N{NO-BREAK SPACE}")) >= 0:
        problem += f"; line {len(text[: position + 1].splitlines())} has a no-break space"
    place = f":{mark.line + 1}:{mark.column + 1}" if mark else ""
    return SetupError(f"{file}{place}: {problem}")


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
