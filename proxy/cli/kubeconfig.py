"""`shardwatch kubeconfig`."""

import base64
import sys
from pathlib import Path
from typing import Annotated

from yarl import URL

from proxy.certificates import LOOPBACK_NAMES, is_loopback, kept_certificate, read_authorities
from proxy.cli.filter_flags import check_resources, filter_prefix
from proxy.cli.options import (
    ConfigFile,
    ContextName,
    Kubeconfig,
    ProxyAuthority,
    StateDirectory,
    examples,
    flag,
    parsed,
)
from proxy.config.load import find_view, load_config
from proxy.filters.shard import Shard
from proxy.filters.views import (
    BUILT_IN_VIEWS,
    Viewpoint,
    member_prefix,
    parse_member_name,
    parse_view_name,
    view_prefix,
)
from proxy.kube import kube_yaml
from proxy.kube.status import SetupError
from proxy.upstream.kubeconfig import find_context, service_account_user
from proxy.upstream.kubeconfig_model import Cluster, Context, User

EXAMPLES = examples(
    "shardwatch kubeconfig > proxy.kubeconfig",
    "shardwatch kubeconfig --resource pods --filter 'shard=1-of-4&paused=exclude'",
    "shardwatch kubeconfig --view by-namespace --shard 0-of-4 > shard-0.kubeconfig",
    "shardwatch kubeconfig --config views.yaml --view workloads --member a > a.kubeconfig",
    "shardwatch kubeconfig --in-cluster --certificate-authority ca.crt",
)

LOCAL = "https://127.0.0.1:8443"
SERVICE = "https://shardwatch.shardwatch.svc"


def command(
    kubeconfig: Kubeconfig = None,
    context: ContextName = None,
    filter_text: Annotated[
        str | None,
        flag("filter", "Query parameters to apply, such as 'shard=1-of-4&paused=exclude'."),
    ] = None,
    resource: Annotated[
        list[str] | None,
        flag("resource", "What --filter applies to, such as pods or '*.example.com'. Repeatable."),
    ] = None,
    view: Annotated[str | None, flag("view", "Show the cluster through this view.")] = None,
    shard: Annotated[str | None, flag("shard", "And only this shard of it: I-of-N.")] = None,
    member: Annotated[
        str | None,
        flag("member", "Or as this member, whose share the proxy assigns. `self` is the Pod."),
    ] = None,
    in_cluster: Annotated[
        bool, flag("in-cluster", "For a Pod: use its ServiceAccount, not your credentials.")
    ] = False,
    server: Annotated[
        str | None, flag("server", f"The proxy's URL. Else {LOCAL}, or in a cluster {SERVICE}.")
    ] = None,
    certificate_authority: ProxyAuthority = None,
    state_dir: StateDirectory = None,
    config: ConfigFile = None,
) -> None:
    """Print your kubeconfig, pointed at the proxy."""
    if filter_text is not None and (view or shard or member):
        raise SetupError("--filter replaces --view, --shard and --member; give its shard as shard=")
    prefix = filter_prefix(filter_text, resource or [], config)
    prefix = prefix or _view_prefix(view, shard, member, config)
    server = (server or (SERVICE if in_cluster else LOCAL)).rstrip("/")
    host = parsed("server", parse_https_url, server).host
    pod = Context("", Cluster(), service_account_user())
    source = pod if in_cluster else find_context(kubeconfig, context)
    cluster = proxy_cluster(server + prefix, certificate_authority, state_dir, source)
    document = Context("shardwatch", cluster, source.user, source.namespace).to_kubeconfig()
    if in_cluster:  # The Node client knows the key only by this name, which the others ignore.
        document["users"][0]["user"]["token-file"] = source.user.token_file

    if resource:
        for doubt in check_resources(resource, kubeconfig, context):
            warn(doubt)
    if view and not in_cluster:
        warn(
            "this kubeconfig is meant for controllers. It hides objects, so commands such as "
            "`kubectl drain` can report success with work left undone"
        )
    _warn_about(source.user, proxy_is_local=is_loopback(host or ""))
    print(kube_yaml.dump(document), end="")


def proxy_cluster(
    server: str, certificate_authority: Path | None, state_dir: Path | None, source: Context
) -> Cluster:
    """The kubeconfig entry with which the user of `source` reaches the proxy."""
    host = parsed("server", parse_https_url, server).host
    ca_file = certificate_authority or kept_certificate(state_dir).certificate
    names_differ = not certificate_authority and host not in LOOPBACK_NAMES
    return Cluster(
        server=server,
        certificate_authority_data=base64.b64encode(read_authorities(ca_file)).decode(),
        tls_server_name=LOOPBACK_NAMES[0] if names_differ else "",
        extensions=source.cluster.extensions,  # A credential plugin may keep its settings there.
    )


def _view_prefix(
    view: str | None, shard_text: str | None, member_text: str | None, config: Path | None
) -> str:
    shard = None if shard_text is None else parsed("shard", Shard.parse, shard_text)
    member = "" if member_text is None else parsed("member", parse_member_name, member_text)
    if shard and member:
        raise SetupError("give --shard or --member, not both")
    if view is None:
        if shard:
            raise SetupError(f"--shard needs a --view, such as {' or '.join(BUILT_IN_VIEWS)}")
        if member:
            raise SetupError("--member needs a --view that has `leases` or `users`")
        return ""
    if config or view in BUILT_IN_VIEWS:  # Without the config, only the proxy knows the others.
        known = find_view(load_config(config), view)
        parsed("member" if member else "shard", lambda _: Viewpoint(known, shard, member), "")
    view = parsed("view", parse_view_name, view)
    return member_prefix(view, member) if member else view_prefix(view, shard)


def _warn_about(user: User, *, proxy_is_local: bool) -> None:
    if user.has_certificate and not proxy_is_local:
        warn("you use a client certificate, so start the proxy with --client-certs")
    if user.auth_provider and user.auth_provider.config.get("refresh-token"):
        warn(
            "this kubeconfig copies your OIDC refresh-token. If your provider lets it be used only "
            "once, the file that uses it second will need a new login; an `exec` plugin avoids that"
        )


def parse_https_url(text: str) -> URL:
    if (url := URL(text)).scheme != "https" or not url.host:
        raise ValueError(f"{text!r} is not a URL such as {LOCAL}")
    if "?" in text or "#" in text:
        raise ValueError(
            "clients drop a query from their server's URL without a word; give the parameters "
            "to `shardwatch kubeconfig --resource RESOURCE --filter PARAMETERS` instead"
        )
    return url


def warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)
