r"""Decoding JSON that the API server accepts and that strict decoders refuse.

The API server stores some JSON exactly as it was sent, such as a ResourceClaim's parameters. That
JSON can hold half of a surrogate pair (`"\ud800"`) or bytes that are not UTF-8. One such object
must not fail the LIST or the watch that it is part of, and clients must get its bytes unchanged.

Both decoders here try msgspec on the untouched text first, so ordinary objects pay nothing.
"""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

T = TypeVar("T")

_REFUSED = (msgspec.DecodeError, UnicodeDecodeError)
_HIGH_HALF, _LOW_HALF = rb"\\u[dD][89abAB]..", rb"\\u[dD][c-fC-F].."
_LONE_HALF = re.compile(
    b"%b(?!%b)|(?<!%b)%b" % (_HIGH_HALF, _LOW_HALF, _HIGH_HALF, _LOW_HALF), re.DOTALL
)
_DISGUISES = ((rb"\/", rb"\/_"), (rb"\ud", rb"\/d"), (rb"\uD", rb"\/D"))
"""Applied in order, these turn each surrogate into a harmless escape. In reverse they undo that."""


def decoder(result_type: type[T] | Any) -> Callable[[bytes], T]:
    """Make a decoder for reading values. As in Go, what is not valid text reads as U+FFFD."""
    strict = msgspec.json.Decoder(result_type).decode
    with_any_float = msgspec.json.Decoder(result_type, float_hook=float).decode

    def decode(data: bytes) -> T:
        try:
            return strict(data)  # type: ignore[no-any-return]
        except _REFUSED:
            return with_any_float(_as_valid_text(data))  # type: ignore[no-any-return]

    return decode


def splitter(result_type: type[T]) -> Callable[[bytes | Raw], T]:
    """Make a decoder for cutting a document into `Raw` parts, which keep their exact bytes."""
    strict = msgspec.json.Decoder(result_type).decode

    def split(data: bytes | Raw) -> T:
        try:
            return strict(data)
        except _REFUSED:
            disguised = bytes(data)
            for original, disguise in _DISGUISES:
                disguised = disguised.replace(original, disguise)
            restored: T = _with_raw_parts_restored(strict(disguised))
            return restored

    return split


loads: Callable[[bytes], Any] = decoder(Any)
members = splitter(dict[str, Raw])


def _as_valid_text(data: bytes) -> str:
    # Once escaped backslashes are spelled another way, every backslash starts an escape.
    unambiguous = data.replace(rb"\\", rb"\u005c")
    return _LONE_HALF.sub(rb"\\ufffd", unambiguous).decode(errors="replace")


def _with_raw_parts_restored(value: Any) -> Any:
    match value:
        case Raw():
            data = bytes(value)
            for original, disguise in reversed(_DISGUISES):
                data = data.replace(disguise, original)
            return Raw(data)
        case list():
            return [*map(_with_raw_parts_restored, value)]
        case dict():
            return {key: _with_raw_parts_restored(each) for key, each in value.items()}
        case msgspec.Struct():
            return type(value)(*map(_with_raw_parts_restored, msgspec.structs.astuple(value)))
    return value
