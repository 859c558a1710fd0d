"""`shardwatch load`."""

import sys
from contextlib import suppress
from dataclasses import replace
from typing import Annotated

import typer

from proxy.cli.kubeconfig import LOCAL, proxy_cluster
from proxy.cli.options import (
    ContextName,
    Kubeconfig,
    ProxyAuthority,
    StateDirectory,
    allow_many_open_files,
    examples,
    flag,
    parsed,
)
from proxy.cli.status import AsJson
from proxy.kube.units import parse_duration, parse_size
from proxy.load.settings import MAX_OBJECTS, MAX_WATCHERS, Settings

EXAMPLES = examples(
    "shardwatch load",
    "shardwatch load --objects 5000 --watchers 32 --shards 16 --rate 100 --duration 1m",
    "shardwatch load --server https://proxy.example:8443 --certificate-authority ca.crt --json",
)

_SHARDS = 4


def command(
    kubeconfig: Kubeconfig = None,
    context: ContextName = None,
    server: Annotated[str, flag("server", "The proxy's URL.")] = LOCAL,
    certificate_authority: ProxyAuthority = None,
    state_dir: StateDirectory = None,
    metrics: Annotated[
        list[str] | None,
        flag(
            "metrics-address",
            "Where a replica of the proxy serves its metrics, for its CPU. Repeatable. "
            "With the default --server, it is the default of `serve`.",
        ),
    ] = None,
    objects: Annotated[
        int, flag("objects", "How many ConfigMaps to make.", min=1, max=MAX_OBJECTS)
    ] = 500,
    object_size: Annotated[str, flag("object-size", "The data in each ConfigMap.")] = "2Ki",
    watchers: Annotated[
        int | None,
        flag("watchers", "How many clients watch. Else two a shard.", min=1, max=MAX_WATCHERS),
    ] = None,
    shards: Annotated[
        int | None,
        flag(
            "shards",
            f"How many shards the proxied watchers divide the objects into. Else {_SHARDS}.",
            min=1,
            max=MAX_WATCHERS // 2,
        ),
    ] = None,
    rate: Annotated[float, flag("rate", "Updates a second.")] = 20,
    duration: Annotated[str, flag("duration", "How long the updates last on each side.")] = "10s",
    as_json: AsJson = False,
) -> None:
    """Load-test your own cluster, directly and through the proxy.

    It makes ConfigMaps in a new namespace, updates them under watchers, and removes the namespace.
    It exits 1 if any event is lost, repeated, out of order or sent to the wrong shard.
    """
    import uvloop

    from proxy.cli.load_report import print_json, print_table
    from proxy.cli.replicas import LOCAL_METRICS, metrics_urls
    from proxy.load.run import Interrupted, run
    from proxy.upstream.credentials import Credentials
    from proxy.upstream.kubeconfig import Context, find_context

    shards = shards or min(_SHARDS, watchers or _SHARDS)
    settings = Settings(
        objects=objects,
        object_bytes=parsed("object-size", parse_size, object_size),
        watchers=watchers or 2 * shards,
        shards=shards,
        rate=rate,
        seconds=parsed("duration", _parse_seconds, duration),
    )

    def at_proxy(name: str | None) -> Context:
        own = find_context(kubeconfig, name)
        return replace(own, cluster=proxy_cluster(server, certificate_authority, state_dir, own))

    to_proxy = Credentials(at_proxy, context)
    to_api_server = Credentials(lambda name: find_context(kubeconfig, name), context)
    addresses = metrics or [LOCAL_METRICS] * (to_proxy.server == LOCAL)
    urls = [url for each in addresses for url in metrics_urls(each)]
    allow_many_open_files()
    try:
        result = uvloop.run(run(settings, to_api_server, to_proxy, urls))
    except Interrupted as interruption:
        print("shardwatch: interrupted; the namespace has been deleted", file=sys.stderr)
        raise typer.Exit(128 + interruption.signal_number) from None
    (print_json if as_json else print_table)(result)
    if result.direct.faults or result.proxied.faults:
        raise typer.Exit(1)


def _parse_seconds(text: str) -> float:
    """Take a plain number as seconds."""
    with suppress(ValueError):
        return float(text)
    return parse_duration(text)
