"""Traefik, as an example of a proxy in a compiled language. It logs no requests."""

from collections.abc import Iterator
from contextlib import contextmanager

import yaml

from bench.rig import running
from proxy.sandbox.binaries import installed
from proxy.sandbox.cluster import Cluster
from proxy.sandbox.process import Process, answers, free_port


@contextmanager
def traefik_before(cluster: Cluster) -> Iterator[tuple[Process, int]]:
    """Yield the process and its port."""
    port, routes = free_port(), cluster.directory / "traefik.yaml"
    servers = {"servers": [{"url": cluster.url}], "serversTransport": "sandbox"}
    http = {
        "routers": {"all": {"rule": "PathPrefix(`/`)", "service": "api", "tls": {}}},
        "services": {"api": {"loadBalancer": servers}},
        "serversTransports": {"sandbox": {"rootCAs": [str(cluster.ca_file)]}},
    }
    pair = {"certFile": str(cluster.serving.certificate), "keyFile": str(cluster.serving.key)}
    tls = {"stores": {"default": {"defaultCertificate": pair}}}
    routes.write_text(yaml.safe_dump({"http": http, "tls": tls}))
    command = [
        str(installed("traefik-3.7", "traefik=3.7") / "traefik"),
        f"--entrypoints.api.address=127.0.0.1:{port}",
        f"--providers.file.filename={routes}",
        "--global.checknewversion=false",
        "--global.sendanonymoususage=false",
    ]

    def ready() -> bool:
        return answers(port, "/readyz", ca_file=cluster.ca_file, token=cluster.tokens["admin"])

    with running(Process(command, routes.with_suffix(".log"), ready=ready)) as process:
        yield process, port
