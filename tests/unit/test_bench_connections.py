from unittest.mock import Mock

from h2.config import H2Configuration
from h2.connection import H2Connection

from bench.connections import _Http2
from proxy.kube.media import JSON
from proxy.load.watcher import Reply


async def test_a_large_frame_may_come_in_one_read_with_the_settings_that_allow_it():
    client, server = _Http2("token"), H2Connection(H2Configuration(client_side=False))
    client.connection_made(transport := Mock())
    client.send(reply := Reply(), "/api/v1/pods", JSON)

    server.initiate_connection()
    server.receive_data(transport.write.call_args.args[0])
    server.send_headers(1, [(":status", "200")])
    server.send_data(1, body := b"x" * 100_000, end_stream=True)
    client.data_received(server.data_to_send())

    assert reply.ended.done()
    assert reply.body == body
