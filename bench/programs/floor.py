"""The least that a fan-out in Python can cost: it only copies lines to sockets.

A watcher names its group in its request. Any other connection sends lines of `GROUP EVENT`.
"""

import asyncio
import re
from collections import defaultdict
from typing import Any

import uvloop

from bench.programs.serving import address

_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nTransfer-Encoding: chunked\r\n\r\n"

groups: defaultdict[bytes, list[asyncio.Transport]] = defaultdict(list)


class Connection(asyncio.Protocol):
    def connection_made(self, transport: Any) -> None:
        self.transport, self.unread = transport, b""

    def data_received(self, data: bytes) -> None:
        if request := re.match(rb"GET .*group%3Dgroup-(\d+)", data):
            groups[request[1]].append(self.transport)
            self.transport.write(_HEAD)
            return
        *lines, self.unread = (self.unread + data).split(b"\n")
        for line in lines:
            group, _, event = line.partition(b" ")
            chunk = b"%x\r\n%b\n\r\n" % (len(event) + 1, event)
            for transport in groups[group]:
                transport.write(chunk)


async def main() -> None:
    host, port, tls = address()
    server = await asyncio.get_running_loop().create_server(Connection, host, port, ssl=tls)
    await server.serve_forever()


uvloop.run(main())
