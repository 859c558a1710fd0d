"""The grammar of field selectors. Which fields a type has is in `selectable`."""

import re
from dataclasses import dataclass

_TERM = re.compile(r"(?:\\.?|[^,\\])+", re.DOTALL)
_OPERATOR = re.compile(r"!=|==|=")
_VALUE = re.compile(r"(?:\\[\\,=]|[^\\,=])*")


@dataclass(frozen=True, slots=True)
class FieldRequirement:
    label: str
    value: str
    equal: bool = True


def parse_fields(selector: str) -> tuple[FieldRequirement, ...]:
    """Read a selector, or raise ValueError.

    Terms are sorted as the API server sorts them, since the first name is the one it authorizes.
    """
    requirements = []
    for term in sorted(_TERM.findall(selector)):
        if not (operator := _OPERATOR.search(term)):
            raise ValueError(f"{term!r} has none of the operators =, == and !=")
        label, value = term[: operator.start()], term[operator.end() :]
        if not _VALUE.fullmatch(value):
            raise ValueError(f"in {term!r}, write '=', ',' and '\\' with a '\\' before them")
        if label or value:
            unescaped = re.sub(r"\\(.)", r"\1", value)
            requirements.append(FieldRequirement(label, unescaped, operator[0] != "!="))
    return tuple(requirements)


def required_value(requirements: tuple[FieldRequirement, ...], label: str) -> str:
    """Return the first value that a field is required to equal, or the empty string."""
    return next((each.value for each in requirements if each.equal and each.label == label), "")


def name_selector(name: str) -> str:
    return "metadata.name=" + re.sub(r"[\\,=]", r"\\\g<0>", name)


def without_field(selector: str, label: str) -> str:
    terms = _TERM.findall(selector)
    return ",".join(term for term in terms if _OPERATOR.split(term)[0] != label)
