"""The ``shardSelector`` expression of KEP-5866.

The API server reads it with a CEL parser and then allows only ``shardRange()`` and ``||``. This
module reads that same subset of CEL: parentheses, comments and every form of string literal.
"""

import re
from dataclasses import dataclass
from typing import Self

from hashring.hashes import fnv1a64
from hashring.ranges import HashRange

UID_FIELD = "object.metadata.uid"
NAMESPACE_FIELD = "object.metadata.namespace"

_MAX_NESTING = 100
_BLANK = re.compile(r"(?:[ \t\r\n\f]+|//[^\n]*)*")
_TOKEN = re.compile(
    r"""(?P<raw>[rR])?(?P<quote>'''|\"\"\"|'|")(?P<text>[^'"\r\n]*)(?P=quote)"""
    r"|[A-Za-z_][A-Za-z0-9_]*|\|\||[(),.]"
)
_ESCAPE = re.compile(r"\\(?:[xX]|u00|U000000)([0-7][0-9a-fA-F])|\\([01][0-7]{2})")
_BOUND = re.compile(r"0x[0-9a-f]{16}|0x10{16}")


class SelectorError(ValueError):
    """An expression that a KEP-5866 API server would refuse."""


@dataclass(frozen=True, slots=True)
class ShardSelector:
    """Selects the objects whose ``field`` hashes, by FNV-1a, into any of ``ranges``."""

    field: str
    ranges: tuple[HashRange, ...]

    def __post_init__(self) -> None:
        if self.field not in (UID_FIELD, NAMESPACE_FIELD):
            raise SelectorError(
                f"unsupported field {self.field!r}; use {UID_FIELD} or {NAMESPACE_FIELD}"
            )
        if not self.ranges:
            raise SelectorError("a selector needs at least one range")

    @classmethod
    def parse(cls, expression: str) -> Self:
        """Read an expression, keeping its ranges in order, or raise `SelectorError`."""
        terms = _Parser(expression.strip()).whole()
        fields = sorted({field for field, _ in terms})
        if len(fields) > 1:
            raise SelectorError(f"all ranges must use one field, got {' and '.join(fields)}")
        return cls(fields[0], tuple(hashes for _, hashes in terms))

    def matches(self, value: str) -> bool:
        """Tell whether an object with this UID or namespace is selected."""
        hashed = fnv1a64(value.encode())
        return any(hashed in each for each in self.ranges)

    def __str__(self) -> str:
        """Print as the API server does in ``metadata.shardInfo.selector``."""
        return " || ".join(
            f"shardRange({self.field}, '0x{each.start:016x}', '0x{each.end:016x}')"
            for each in self.ranges
        )


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._position = 0
        self._nesting = 0
        self._token: re.Match[str] | None = None
        self._move_to(0)

    def whole(self) -> list[tuple[str, HashRange]]:
        terms = self._alternatives()
        if self._position < len(self._text):
            raise self._expected("|| or the end")
        return terms

    def _alternatives(self) -> list[tuple[str, HashRange]]:
        terms = self._term()
        while self._accept("||"):
            terms += self._term()
        return terms

    def _term(self) -> list[tuple[str, HashRange]]:
        if self._open():
            terms = self._alternatives()
            self._close()
            return terms
        self._expect("shardRange")
        self._expect("(")
        field = self._field()
        self._expect(",")
        start = self._bound()
        self._expect(",")
        end = self._bound()
        self._expect(")")
        if start >= end:
            raise SelectorError(f"the start 0x{start:016x} must be less than the end 0x{end:016x}")
        return [(field, HashRange(start, end))]

    def _field(self) -> str:
        if self._open():
            path = self._field()
            self._close()
        else:
            path = self._identifier()
        while self._accept("."):
            path += "." + self._identifier()
        return path

    def _identifier(self) -> str:
        token = self._token
        if token is None or not token[0].isidentifier():
            raise self._expected(f"a field such as {UID_FIELD}")
        self._move_to(token.end())
        return token[0]

    def _bound(self) -> int:
        if self._open():
            bound = self._bound()
            self._close()
            return bound
        token = self._token
        if token is None or not token["quote"]:
            raise self._expected("a quoted bound such as '0x8000000000000000'")
        text = token["text"] if token["raw"] else _ESCAPE.sub(_unescape, token["text"])
        if not _BOUND.fullmatch(text):
            raise SelectorError(
                f"the bound {text!r} must be 0x and 16 lowercase hex digits, or 0x10000000000000000"
            )
        self._move_to(token.end())
        return int(text, 16)

    def _open(self) -> bool:
        if not self._accept("("):
            return False
        self._nesting += 1
        if self._nesting > _MAX_NESTING:
            raise SelectorError(f"parentheses nest deeper than {_MAX_NESTING}")
        return True

    def _close(self) -> None:
        self._expect(")")
        self._nesting -= 1

    def _accept(self, word: str) -> bool:
        if self._token is None or self._token[0] != word:
            return False
        self._move_to(self._token.end())
        return True

    def _expect(self, word: str) -> None:
        if not self._accept(word):
            raise self._expected(repr(word))

    def _move_to(self, position: int) -> None:
        blank = _BLANK.match(self._text, position)
        self._position = blank.end() if blank else position
        self._token = _TOKEN.match(self._text, self._position)

    def _expected(self, what: str) -> SelectorError:
        return SelectorError(f"expected {what} at character {self._position + 1}")


def _unescape(escape: re.Match[str]) -> str:
    return chr(int(escape[1], 16) if escape[1] else int(escape[2], 8))
