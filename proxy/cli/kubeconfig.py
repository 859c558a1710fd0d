"""`shardwatch kubeconfig`."""

import base64
import sys
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import yaml

from proxy.certificates import LOOPBACK_NAMES, kept_certificate
from proxy.cli.options import (
    ConfigFile,
    ContextName,
    Kubeconfig,
    StateDirectory,
    examples,
    flag,
    parsed,
)
from proxy.config.load import find_view, load_config
from proxy.filters.shard import Shard
from proxy.filters.views import BUILT_IN_VIEWS, Viewpoint, parse_view_name, view_prefix
from proxy.kube.status import SetupError
from proxy.upstream.kubeconfig import Context, find_context, service_account_user

EXAMPLES = examples(
    "shardwatch kubeconfig > proxy.kubeconfig",
    "shardwatch kubeconfig --view by-namespace --shard 0-of-4 > shard-0.kubeconfig",
    "shardwatch kubeconfig --in-cluster --certificate-authority ca.crt",
)

_LOCAL = "https://127.0.0.1:8443"
_SERVICE = "https://shardwatch.shardwatch.svc"


def command(
    kubeconfig: Kubeconfig = None,
    context: ContextName = None,
    view: Annotated[str | None, flag("view", "Show the cluster through this view.")] = None,
    shard: Annotated[str | None, flag("shard", "And only this shard of it: I-of-N.")] = None,
    in_cluster: Annotated[
        bool, flag("in-cluster", "For a Pod: use its ServiceAccount, not your credentials.")
    ] = False,
    server: Annotated[
        str | None, flag("server", f"The proxy's URL. Else {_LOCAL}, or in a cluster {_SERVICE}.")
    ] = None,
    certificate_authority: Annotated[
        Path | None,
        flag("certificate-authority", "The CA of the proxy's certificate, if not the kept one."),
    ] = None,
    state_dir: StateDirectory = None,
    config: ConfigFile = None,
) -> None:
    """Print your kubeconfig, pointed at the proxy."""
    prefix = _prefix(view, shard, config)
    server = (server or (_SERVICE if in_cluster else _LOCAL)).rstrip("/")
    host = parsed("server", _https_host, server)
    source = (
        Context("", {}, service_account_user()) if in_cluster else find_context(kubeconfig, context)
    )
    ca_file = certificate_authority or kept_certificate(state_dir).certificate
    try:
        authority = base64.b64encode(ca_file.read_bytes()).decode()
    except OSError as problem:
        raise SetupError(f"cannot read {ca_file}: {problem.strerror}") from None
    cluster = {"server": server + prefix, "certificate-authority-data": authority}
    if not certificate_authority and host not in LOOPBACK_NAMES:
        cluster["tls-server-name"] = LOOPBACK_NAMES[0]

    if view:
        _warn(
            "this kubeconfig is meant for controllers. It hides objects, so commands such as "
            "`kubectl drain` can report success with work left undone"
        )
    if any(key.startswith("client-certificate") for key in source.user):
        _warn("you use a client certificate, so start the proxy with --client-certs")
    pointed = Context("shardwatch", cluster, source.user, source.namespace)
    print(yaml.safe_dump(pointed.to_kubeconfig(), sort_keys=False), end="")


def _prefix(view: str | None, shard_text: str | None, config: Path | None) -> str:
    shard = None if shard_text is None else parsed("shard", Shard.parse, shard_text)
    if view is None:
        if shard:
            raise SetupError(f"--shard needs a --view, such as {' or '.join(BUILT_IN_VIEWS)}")
        return ""
    if config or view in BUILT_IN_VIEWS:  # Without the config, only the proxy knows the others.
        known = find_view(load_config(config), view)
        parsed("shard", lambda _: Viewpoint(known, shard), "")
    return view_prefix(parsed("view", parse_view_name, view), shard)


def _https_host(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme != "https" or not parts.hostname:
        raise ValueError(f"{url!r} is not a URL such as {_LOCAL}")
    return parts.hostname


def _warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)
