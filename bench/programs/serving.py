"""The first three arguments of every program: a port, a certificate and its key."""

import ssl
import sys


def address() -> tuple[str, int, ssl.SSLContext]:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(sys.argv[2], sys.argv[3])
    return "127.0.0.1", int(sys.argv[1]), tls
