"""A query string, read as Go's net/url and the API server's parameter codec read it."""

import re
from urllib.parse import unquote_plus

from proxy.kube.status import bad_parameter

_MALFORMED = re.compile(r";|%(?![0-9a-fA-F]{2})")
_INTEGER = re.compile(r"[+-]?0*([0-9]{1,19})")


class Query:
    def __init__(self, raw: str) -> None:
        self.pairs: list[tuple[str, str]] = []
        self.malformed: set[str] = set()
        """The names in pairs that the API server would drop without a word."""
        for pair in filter(None, raw.split("&")):
            if _MALFORMED.search(pair):
                self.malformed.update(_split(part)[0] for part in pair.split(";"))
            else:
                self.pairs.append(_split(pair))
        self._first = dict(reversed(self.pairs))

    def __contains__(self, name: str) -> bool:
        return name in self._first

    def get(self, name: str) -> str:
        return self._first.get(name, "")

    def all(self, name: str) -> list[str]:
        return [value for key, value in self.pairs if key == name]

    def flag(self, name: str) -> bool:
        return name in self and self.get(name).lower() not in ("0", "false")

    def integer(self, name: str) -> int:
        if name not in self:
            return 0
        text = self.get(name)
        if (number := parse_int64(text)) is None:
            raise bad_parameter(name, f"{text!r} is not a whole number", "500")
        return number


def parse_int64(text: str) -> int | None:
    """Read what Go's strconv.ParseInt reads, which is less than Python's int does."""
    if not (match := _INTEGER.fullmatch(text)):
        return None
    number = -int(match[1]) if text[0] == "-" else int(match[1])
    return number if -(2**63) <= number < 2**63 else None


def _split(pair: str) -> tuple[str, str]:
    name, _, value = pair.partition("=")
    return unquote_plus(name), unquote_plus(value)
