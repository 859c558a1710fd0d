"""The body of a LIST, written as fast as its client reads, and gzipped as the API server would."""

from collections.abc import Iterable, Sequence

from aiohttp import web
from isal import isal_zlib

from proxy.kube.media import Format
from proxy.routes.call import Call
from proxy.routes.read import Read
from proxy.routes.stream import MAX_WRITE, Stream
from proxy.waiting import give_way

_GZIP_ABOVE_BYTES = 128 * 1024
_SLICE_BYTES = 512 * 1024
"""So much is gzipped in one turn of the event loop: under a millisecond's work for most objects."""
_GZIP_HEADER = 16 + isal_zlib.MAX_WBITS


class ListBody:
    """The response begins only once it is known whether the body is long enough for gzip."""

    def __init__(self, call: Call, read: Read, output: Format) -> None:
        self.warnings: Sequence[str] = ()
        self.bytes = 0
        """Before any gzip."""
        self._stream = Stream(call, output.content_type(watch=False), read.supervisor)
        # The API server reads only the first such header, and takes `gzip;q=1` for another coding.
        codings = call.http.headers.get("Accept-Encoding", "").split(",")
        self._may_gzip = "gzip" in map(str.strip, codings)
        self._gzip: isal_zlib.Compress | None = None
        self._start: list[bytes] = []
        self._unsent = b""

    async def write(self, pieces: Iterable[bytes]) -> None:
        """Let the event loop run between pieces, each of which must be quick to make."""
        for piece in pieces:
            self.bytes += len(piece)
            if self._stream.response.prepared:
                await self._send_in_slices(piece)
            elif self.bytes > _GZIP_ABOVE_BYTES:
                await self._begin(gzip=self._may_gzip)
                await self._send_in_slices(piece)
            else:
                self._start.append(piece)
            if len(piece) != 1:  # A separator took no time to make.
                await give_way()

    async def finish(self) -> web.StreamResponse:
        if not self._stream.response.prepared:
            await self._begin(gzip=False)
        elif self._gzip:
            await self._send(self._gzip.flush())
        self._stream.write(self._unsent)
        await self._stream.drain()
        return self._stream.response

    async def _begin(self, *, gzip: bool) -> None:
        if gzip:
            self._gzip = isal_zlib.compressobj(1, wbits=_GZIP_HEADER)
            self._stream.response.headers.update(
                {"Content-Encoding": "gzip", "Vary": "Accept-Encoding"}
            )
        await self._stream.begin(self.warnings)
        await self._send_in_slices(b"".join(self._start))
        self._start.clear()

    async def _send_in_slices(self, piece: bytes) -> None:
        for start in range(0, len(piece), _SLICE_BYTES):
            if start:
                await give_way()
            part = memoryview(piece)[start : start + _SLICE_BYTES]
            await self._send(self._gzip.compress(part) if self._gzip else part)

    async def _send(self, data: bytes | memoryview) -> None:
        """Each write is full, and framed on its own, so that a stalled client pins no copy."""
        rest = memoryview(data)
        while (room := MAX_WRITE - len(self._unsent)) <= len(rest):
            has_room = self._stream.write(self._unsent, rest[:room])  # type: ignore[arg-type]
            self._unsent, rest = b"", rest[room:]
            if not has_room:
                await self._stream.drain()
        self._unsent += rest
