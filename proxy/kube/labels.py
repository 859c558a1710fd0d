"""Label selectors, with the grammar and the meaning that Kubernetes gives them."""

import re
from collections import deque
from dataclasses import dataclass
from typing import Literal

from proxy.kube.query import parse_int64
from proxy.kube.record import Record

Operator = Literal["in", "notin", "exists", "absent", ">", "<"]

_TOKEN = re.compile(r"==|!=|[=!(),<>]|[^=!(),<> \t\r\n]+")
_SYMBOLS = frozenset({"==", "!=", "=", "!", "(", ")", ",", "<", ">", ""})
_NAME = re.compile(r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_SUBDOMAIN = re.compile(r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?(?:\.[a-z0-9](?:[-a-z0-9]*[a-z0-9])?)*")
_NAME_RULE = "at most 63 letters, digits, '-', '_' or '.', with a letter or digit at each end"


@dataclass(frozen=True, slots=True)
class LabelTerm:
    key: str
    operator: Operator
    values: frozenset[str] = frozenset()

    def matches(self, record: Record) -> bool:
        value = record.labels.get(self.key)
        match self.operator:
            case "in":
                return value in self.values
            case "notin":
                return value not in self.values
            case "exists":
                return value is not None
            case "absent":
                return value is None
        if (number := parse_int64(value or "")) is None:
            return False
        (bound,) = map(int, self.values)
        return number > bound if self.operator == ">" else number < bound


def parse_labels(selector: str) -> tuple[LabelTerm, ...]:
    """Read a selector into terms that must all hold, or raise ValueError."""
    tokens = deque([*_TOKEN.findall(selector), ""])
    if not tokens[0]:
        return ()
    terms = [_term(tokens)]
    while separator := tokens.popleft():
        if separator != ",":
            raise _expected("',' or the end", separator)
        terms.append(_term(tokens))
    return tuple(terms)


def is_subdomain(name: str) -> bool:
    return len(name) <= 253 and bool(_SUBDOMAIN.fullmatch(name))


def check_label_key(key: str) -> str:
    prefix, slash, name = key.rpartition("/")
    if not _NAME.fullmatch(name) or (slash and not is_subdomain(prefix)):
        raise ValueError(f"the key {key!r} must be an optional DNS name and '/', then {_NAME_RULE}")
    return key


def _term(tokens: deque[str]) -> LabelTerm:
    if negated := tokens[0] == "!":
        tokens.popleft()
    if (key := tokens.popleft()) in _SYMBOLS:
        raise _expected("a label key", key)
    check_label_key(key)
    if negated or tokens[0] in (",", ""):
        return LabelTerm(key, "absent" if negated else "exists")
    match operator := tokens.popleft():
        case "=" | "==" | "!=":
            return LabelTerm(
                key, "notin" if operator == "!=" else "in", frozenset([_value(tokens)])
            )
        case "in" | "notin":
            return LabelTerm(key, "in" if operator == "in" else "notin", _value_set(tokens))
        case ">" | "<":
            if parse_int64(bound := _value(tokens)) is None:
                raise _expected(f"a whole number after {operator!r}", bound)
            return LabelTerm(key, ">" if operator == ">" else "<", frozenset([bound]))
    raise _expected("one of =, ==, !=, in, notin, > and <", operator)


def _value(tokens: deque[str]) -> str:
    if tokens[0] in _SYMBOLS:
        return ""
    if not _NAME.fullmatch(value := tokens.popleft()):
        raise ValueError(f"the value {value!r} must be {_NAME_RULE}")
    return value


def _value_set(tokens: deque[str]) -> frozenset[str]:
    if (opening := tokens.popleft()) != "(":
        raise _expected("'('", opening)
    values = {_value(tokens)}
    while (separator := tokens.popleft()) == ",":
        values.add(_value(tokens))
    if separator != ")":
        raise _expected("',' or ')'", separator)
    return frozenset(values)


def _expected(what: str, found: str) -> ValueError:
    return ValueError(f"expected {what}, found {repr(found) if found else 'the end'}")
