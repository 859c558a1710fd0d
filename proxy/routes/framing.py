"""Turning encoded events, or the pieces of a list, into the writes of an HTTP response body.

Each function here is a `Framing`. It keeps no state, so all the watchers that use the same
function can be sent the same bytes.
"""

import zlib
from collections.abc import Sequence

from isal import isal_zlib

MAX_WRITE = 16 * 1024 - 16
"""This fits in one TLS record. A connection keeps a buffer as large as its largest write."""
GZIP_WBITS = 16 + zlib.MAX_WBITS

_EVENTS_WORTH_COMPRESSING, _BYTES_WORTH_COMPRESSING = 8, 64 * 1024


def http_chunk(pieces: Sequence[bytes]) -> list[bytes]:
    """Put all the pieces in one chunk, since some clients decode each chunk on its own."""
    if not (size := sum(map(len, pieces))):
        return []  # An empty chunk would end the body.
    return _writes(b"".join((b"%x\r\n" % size, *pieces, b"\r\n")))


def unchunked(pieces: Sequence[bytes]) -> list[bytes]:
    """HTTP/1.0 has no chunks: its body ends when the connection does."""
    return _writes(data) if (data := b"".join(pieces)) else []


def gzipped_chunk(events: Sequence[bytes]) -> list[bytes]:
    return http_chunk(_gzip_member(events))


def gzipped_unchunked(events: Sequence[bytes]) -> list[bytes]:
    return unchunked(_gzip_member(events))


def _gzip_member(events: Sequence[bytes]) -> Sequence[bytes]:
    """Make a complete gzip member, as Kubernetes 1.37 does, so that no watch holds a compressor.

    Most of gzip's gain comes from what objects have in common. A few small events are therefore
    wrapped without compression, which saves the client and the proxy the CPU.
    """
    if not (data := b"".join(events)):
        return ()
    gains = len(events) >= _EVENTS_WORTH_COMPRESSING or len(data) >= _BYTES_WORTH_COMPRESSING
    gzip = (
        isal_zlib.compressobj(1, wbits=GZIP_WBITS)
        if gains
        else zlib.compressobj(0, wbits=GZIP_WBITS)
    )
    # Go's reader holds back the data in a member's last block until the next member begins.
    # The sync flush leaves that block empty.
    return gzip.compress(data), gzip.flush(zlib.Z_SYNC_FLUSH), gzip.flush()


def _writes(data: bytes) -> list[bytes]:
    if len(data) <= MAX_WRITE:
        return [data]
    return [data[start : start + MAX_WRITE] for start in range(0, len(data), MAX_WRITE)]
