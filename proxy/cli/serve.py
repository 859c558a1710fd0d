"""`shardwatch serve`."""

import sys
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import uvloop

from proxy import logs
from proxy.certificates import KeyFiles, kept_certificate
from proxy.cli.options import (
    ConfigFile,
    ContextName,
    Kubeconfig,
    StateDirectory,
    allow_many_open_files,
    examples,
    flag,
    parsed,
)
from proxy.config.load import load_config
from proxy.kube.labels import is_subdomain
from proxy.kube.names import parse_name, parse_namespace, parse_reference
from proxy.kube.status import SetupError
from proxy.kube.units import parse_duration
from proxy.upstream.credentials import Credentials
from proxy.upstream.kubeconfig import find_context

EXAMPLES = examples(
    "shardwatch serve",
    "shardwatch serve --context kind-kind",
    "shardwatch serve --config views.yaml --protobuf",
)

_DEEPEST_JSON = 10_000
"""The API server stores objects that are nested this deep, and each must be readable."""


class LogLevel(StrEnum):
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


def command(
    kubeconfig: Kubeconfig = None,
    context: ContextName = None,
    config: ConfigFile = None,
    listen: Annotated[str, flag("listen", "Where clients connect.")] = "127.0.0.1:8443",
    metrics_listen: Annotated[
        str, flag("metrics-listen", "For /metrics, /livez, /readyz, /statusz and /advicez.")
    ] = "127.0.0.1:8081",
    tls_cert_file: Annotated[
        Path | None, flag("tls-cert-file", "The serving certificate. Else one is made and kept.")
    ] = None,
    tls_private_key_file: Annotated[Path | None, flag("tls-private-key-file", "Its key.")] = None,
    tls_secret: Annotated[
        str | None,
        flag("tls-secret", "Serve the certificate in this Secret, and make it if it is missing."),
    ] = None,
    tls_name: Annotated[
        list[str] | None, flag("tls-name", "A DNS name for a certificate that --tls-secret makes.")
    ] = None,
    publish_ca: Annotated[
        list[str] | None,
        flag("publish-ca", "A ConfigMap, NAMESPACE/NAME, that gets the CA of --tls-secret."),
    ] = None,
    state_dir: StateDirectory = None,
    client_certs: Annotated[
        bool,
        flag(
            "client-certs",
            "Accept the client certificates that the cluster accepts. On loopback this is the "
            "default, if the proxy's own kubeconfig uses one.",
        ),
    ] = False,
    client_ca_file: Annotated[
        Path | None, flag("client-ca-file", "Accept client certificates from these CAs.")
    ] = None,
    protobuf: Annotated[
        bool,
        flag(
            "protobuf", "Cache a type twice if some clients prefer protobuf and others need JSON."
        ),
    ] = False,
    shutdown_grace: Annotated[
        str, flag("shutdown-grace", "On SIGTERM, spread the ends of watches over this long.")
    ] = "20s",
    namespace: Annotated[
        str | None,
        flag("namespace", "Where the proxy keeps its state. Else the Pod's, or the context's."),
    ] = None,
    advertise_address: Annotated[
        str | None,
        flag("advertise-address", "This replica's name in `status`: HOST[:PORT]. Else --listen."),
    ] = None,
    log_level: Annotated[LogLevel, flag("log-level", "Access lines are info.")] = LogLevel.INFO,
) -> None:
    """Run the proxy."""
    from proxy.server.app import serve
    from proxy.server.options import Address, Options
    from proxy.server.tls_secret import SecretSettings

    logs.configure(log_level)
    if client_certs and client_ca_file:
        raise SetupError("give --client-certs or --client-ca-file, not both")
    if bool(tls_cert_file) != bool(tls_private_key_file):
        raise SetupError("--tls-cert-file and --tls-private-key-file go together")
    if tls_secret and tls_cert_file:
        raise SetupError("give --tls-secret or --tls-cert-file, not both")
    if (tls_name or publish_ca) and not tls_secret:
        raise SetupError("--tls-name and --publish-ca need --tls-secret")
    given = tls_cert_file and tls_private_key_file and KeyFiles(tls_cert_file, tls_private_key_file)
    settings = load_config(config)
    credentials = Credentials(partial(find_context, kubeconfig), context)
    namespace = parsed("namespace", parse_namespace, namespace or credentials.namespace)
    secret = tls_secret and SecretSettings(
        namespace,
        parsed("tls-secret", parse_name, tls_secret),
        [parsed("tls-name", _parse_host, each) for each in tls_name or ()],
        [parsed("publish-ca", parse_reference, each) for each in publish_ca or ()],
    )
    options = Options(
        config=settings,
        config_file=config,
        listen=parsed("listen", Address.parse, listen),
        metrics_listen=parsed("metrics-listen", Address.parse, metrics_listen),
        shutdown_grace=parsed("shutdown-grace", parse_duration, shutdown_grace),
        serving_keys=given or secret or kept_certificate(state_dir),
        cluster_client_ca=client_certs,
        client_ca_file=client_ca_file,
        protobuf=protobuf,
        namespace=namespace,
        advertise_address=(
            parsed("advertise-address", partial(Address.parse_reachable, listen), advertise_address)
            if advertise_address
            else None
        ),
    )
    sys.setrecursionlimit(_DEEPEST_JSON + 1000)
    allow_many_open_files()
    uvloop.run(serve(credentials, options))


def _parse_host(text: str) -> str:
    if not is_subdomain(text.lower().removeprefix("*.")):
        raise ValueError(f"{text!r} is not a DNS name")
    return text
