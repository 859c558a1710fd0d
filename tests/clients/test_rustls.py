"""rustls, which kube-rs uses, refuses an authority that is served as a leaf."""

import asyncio
import ssl

import pytest
from cryptography import x509
from pyreqwest.client import ClientBuilder

from proxy.certificates import issue, kept_certificate
from proxy.server.tls import ServingTls
from tests.clients.serving import serving


async def test_rustls_trusts_a_state_directory_that_holds_only_the_authority(
    cluster, stack, tmp_path
):
    (kept := tmp_path / "state/serving").mkdir(parents=True)
    authority = issue("shardwatch").write(kept).certificate.read_bytes()
    before = {file: file.read_bytes() for file in kept.iterdir()}
    proxy = await asyncio.to_thread(stack.enter_context, serving(cluster.kubeconfig(), kept.parent))
    async with ClientBuilder().no_proxy().add_root_certificate_pem(authority).build() as client:
        for host in ("127.0.0.1", "localhost"):
            request = client.get(f"https://{host}:{proxy.port}/api/v1/namespaces/default")
            reply = await request.bearer_auth(cluster.tokens["admin"]).build().send()
            assert (await reply.json())["metadata"]["name"] == "default"
    assert {file: file.read_bytes() for file in kept.iterdir()} == before


@pytest.mark.parametrize("replaced", [False, True])
async def test_no_authority_is_served_as_a_leaf(replaced, tmp_path):
    files = kept_certificate(tmp_path)
    if replaced:  # Someone has put a pair of their own in the state directory.
        issue("theirs", issuer=issue("authority")).write(files.certificate.parent)
    tls = ServingTls(files, None)
    listening = asyncio.start_server(
        lambda _, writer: writer.close(), "127.0.0.1", 0, ssl=await tls.listening_context()
    )
    async with await listening as server:
        leaf = await asyncio.to_thread(ssl.get_server_certificate, server.sockets[0].getsockname())
    assert (leaf == files.certificate.read_text()) == replaced
    extensions = x509.load_pem_x509_certificate(leaf.encode()).extensions
    assert not extensions.get_extension_for_class(x509.BasicConstraints).value.ca
