"""The body of a LIST, written as fast as its client reads, and gzipped as the API server would."""

from collections.abc import Iterable, Sequence

from aiohttp import web
from isal import isal_zlib

from proxy.kube.media import Format
from proxy.routes.call import Call
from proxy.routes.framing import GZIP_WBITS
from proxy.routes.stream import GZIP_HEADERS, Stream, accepts_gzip
from proxy.waiting import give_way

_GZIP_ABOVE_BYTES = 128 * 1024
_SLICE_BYTES = 512 * 1024
"""How much is gzipped in one turn of the event loop. It usually takes under a millisecond."""


class ListBody:
    """Bytes are gathered first, as fewer writes cost less and only a large list is gzipped."""

    def __init__(self, call: Call, output: Format) -> None:
        self.warnings: Sequence[str] = ()
        self.bytes = 0
        """The size of the body so far, before gzip."""
        self._stream = Stream(call, output.content_type(watch=False))
        self._may_gzip = accepts_gzip(call)
        self._gzip: isal_zlib.Compress | None = None
        self._unsent: list[bytes] = []

    async def write(self, pieces: Iterable[bytes]) -> None:
        """Let the event loop run between pieces, each of which must be quick to make."""
        for piece in pieces:
            for start in range(0, len(piece) or 1, _SLICE_BYTES):
                self._take(piece[start : start + _SLICE_BYTES])
                if sum(map(len, self._unsent)) > _GZIP_ABOVE_BYTES:
                    await self._send()
                await give_way()

    async def finish(self) -> web.StreamResponse:
        if self._gzip:
            self._unsent.append(self._gzip.flush())
        await self._send()
        return self._stream.response

    def _take(self, data: bytes) -> None:
        self.bytes += len(data)
        if self._may_gzip and not self._gzip and self.bytes > _GZIP_ABOVE_BYTES:
            self._gzip = isal_zlib.compressobj(1, wbits=GZIP_WBITS)
            self._stream.response.headers.update(GZIP_HEADERS)
            self._unsent = [*map(self._gzip.compress, self._unsent)]
        if data := self._gzip.compress(data) if self._gzip else data:
            self._unsent.append(data)

    async def _send(self) -> None:
        if not self._stream.response.prepared:
            await self._stream.begin(self.warnings)
        self._stream.write(*self._unsent)
        self._unsent.clear()
        await self._stream.drain()
