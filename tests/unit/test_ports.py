import socket

import pytest

from proxy.sandbox.process import free_port


def test_a_port_stays_reserved_before_and_after_its_server_runs():
    address = "127.0.0.1", free_port()
    for _ in range(2):
        with socket.socket() as another, pytest.raises(OSError, match="in use"):
            another.bind(address)
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(address)
        socket.create_server(address).close()
