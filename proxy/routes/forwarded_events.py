"""Passing on a forwarded watch so that each HTTP chunk holds whole events.

Some clients decode each chunk on its own, and fail on a character that is cut in two.
"""

from collections.abc import AsyncIterator, Callable

import aiohttp

from proxy.kube.media import JSON, PROTOBUF
from proxy.routes.call import Call
from proxy.wire.protobuf_reader import LENGTH_BYTES

_READ_BYTES = 64 * 1024
_LARGEST_EVENT_BYTES = 32 * 2**20
"""Whatever is longer than this is no Kubernetes event, and is passed on as it comes."""


def _whole_lines(data: bytearray, checked: int) -> tuple[int, int]:
    return data.rfind(b"\n", checked) + 1, data.count(b"\n", checked)


def _whole_frames(data: bytearray, _: int) -> tuple[int, int]:
    length = events = 0
    while (start := length + LENGTH_BYTES) <= len(data):
        if (end := start + int.from_bytes(data[length:start])) > len(data):
            break
        length, events = end, events + 1
    return length, events


_MEASURES: dict[str, Callable[[bytearray, int], tuple[int, int]]] = {
    JSON: _whole_lines,
    PROTOBUF: _whole_frames,
}
"""Each returns the length and the number of the whole events at the start of some bytes. Its
second argument says how many of those bytes are already known to hold no event's end."""


def has_events(call: Call, reply: aiohttp.ClientResponse) -> bool:
    """Whether the reply is a watch in which the proxy can see where each event ends."""
    is_watch = call.info.verb == "watch" and reply.status == 200
    return is_watch and reply.content_type in _MEASURES and "Content-Encoding" not in reply.headers


async def whole_events(call: Call, reply: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """Yield events as soon as they are complete, and at the end whatever is left."""
    measure, unsent = _MEASURES[reply.content_type], bytearray()
    async for data in reply.content.iter_chunked(_READ_BYTES):
        checked = len(unsent)
        unsent += data
        length, events = measure(unsent, checked)
        if length := len(unsent) if len(unsent) > _LARGEST_EVENT_BYTES else length:
            whole = bytes(memoryview(unsent)[:length])
            del unsent[:length]
            call.outcome.streamed_events += events
            yield whole
    if unsent:
        yield bytes(unsent)
