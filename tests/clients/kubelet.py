"""A kubelet that serves logs, and echoes exec and port-forward over the least of SPDY/3.1.

The API server turns WebSockets into SPDY for it. Streams are told apart by their order, so that no
header has to be decompressed.
"""

import asyncio
import ssl
import struct
import zlib
from contextlib import asynccontextmanager, suppress

SYN_STREAM, SYN_REPLY, PING, FIN = 1, 2, 6, 1
ERROR, STDIN, STDOUT, STDERR = 1, 3, 5, 7


@asynccontextmanager
async def kubelet(serving, log_lines):
    """Yield the port. `log_lines` is a queue of what `logs -f` prints, which None ends."""

    async def serve(reader, writer):
        with suppress(asyncio.IncompleteReadError, OSError):
            path = (await reader.readuntil(b"\r\n\r\n")).split()[1]
            if path.startswith(b"/containerLogs/"):
                writer.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
                while line := await log_lines.get():
                    writer.write(line)
            else:
                await echo(reader, writer, is_exec=path.startswith(b"/exec/"))
        writer.close()

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(serving.certificate, serving.key)
    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls) as server:
        yield server.sockets[0].getsockname()[1]


async def echo(reader, writer, *, is_exec):
    protocol = b"v4.channel.k8s.io" if is_exec else b"portforward.k8s.io"
    writer.write(
        b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n"
        b"X-Stream-Protocol-Version: %b\r\n\r\n" % protocol
    )
    headers = zlib.compressobj()

    def send(first_word, payload, flags=0):
        writer.write(struct.pack("!II", first_word, flags << 24 | len(payload)) + payload)

    while True:
        first_word, second_word = struct.unpack("!II", await reader.readexactly(8))
        payload = await reader.readexactly(second_word & 0xFFFFFF)
        if first_word == control(SYN_STREAM):
            no_headers = headers.compress(bytes(4)) + headers.flush(zlib.Z_SYNC_FLUSH)
            send(control(SYN_REPLY), payload[:4] + no_headers)
        elif first_word == control(PING):
            send(first_word, payload)
        elif first_word == STDIN:  # Which is port-forward's data stream, too.
            outputs = (STDOUT, STDERR, ERROR) if is_exec else (STDIN, ERROR)
            send(outputs[0], payload)
            for stream in outputs if second_word >> 24 & FIN else ():
                send(stream, b"", FIN)
        await writer.drain()


def control(frame_type):
    return 0x8003_0000 | frame_type
