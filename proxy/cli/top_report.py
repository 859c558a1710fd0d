"""Asking replicas what their clients have read, and showing the sum."""

from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import msgspec
from rich.filesize import decimal

from proxy.cli.kubeconfig import parse_https_url, proxy_cluster
from proxy.cli.options import parsed
from proxy.cli.printing import make_console, make_table, print_document, printable
from proxy.cli.replicas import resolve_all
from proxy.kube.status import ApiError, SetupError
from proxy.observe.usage_report import TOP_PATH, ClientUsage, UsageReport, WatchUsage, add_up
from proxy.upstream.client import client_for_a_command
from proxy.upstream.credentials import Credentials
from proxy.upstream.kubeconfig_model import Context

_WATCHES_SHOWN = 5


async def ask_for_usage(
    servers: list[str], ca_file: Path | None, state_dir: Path | None, own: Context
) -> tuple[list[str], list[ClientUsage]]:
    """Return the replicas that answered, and their clients. Fail if any replica does not answer."""
    addresses: dict[str, str] = {}
    usages: list[ClientUsage] = []
    for server in [parsed("server", parse_https_url, each).origin() for each in servers]:
        try:
            urls = resolve_all(server)
        except (ValueError, OSError) as problem:
            raise SetupError(f"--server: cannot resolve {server.host}: {problem}") from None
        named = proxy_cluster(str(server), ca_file, state_dir, own)
        for url in urls:
            name = named.tls_server_name or server.host
            cluster = msgspec.structs.replace(named, server=str(url), tls_server_name=name)
            report = await _ask(replace(own, cluster=cluster))
            if report.replica not in addresses:
                addresses[report.replica] = str(url)
                usages += report.clients
    return list(addresses.values()), add_up(usages)


async def _ask(context: Context) -> UsageReport:
    async with client_for_a_command(Credentials(lambda _: context, None)) as client:
        try:
            return await client.fetch(TOP_PATH, UsageReport)
        except ApiError as error:
            if error.code != 404:
                raise
            raise SetupError(f"{context.cluster.server} is not shardwatch 0.4.0 or later") from None


def print_json(replicas: list[str], clients: list[ClientUsage]) -> None:
    print_document(msgspec.to_builtins({"replicas": replicas, "clients": clients}))


def print_table(replicas: list[str], clients: list[ClientUsage], limit: int) -> None:
    console = make_console()
    if not clients:
        console.print(" No client has listed or watched anything in the last 30 minutes.")
        return
    title = f"Clients of {', '.join(replicas)}"
    # One column of text, so that the table fits a narrow terminal.
    texts = ["user, program and routes, then open watches"]
    table = make_table(title, texts, ("watches", "lists", "events", "sent"))
    for client in clients[:limit]:
        counts = (f"{number:,}" for number in (client.watches, client.lists, client.events))
        table.add_row(_describe_client(client), *counts, decimal(client.bytes), style="bold")
        for watch in client.open_watches[:_WATCHES_SHOWN]:
            table.add_row(_describe_watch(watch), f"{watch.count:,}", "", "", decimal(watch.bytes))
        if smaller := sum(each.count for each in client.open_watches[_WATCHES_SHOWN:]):
            table.add_row("  smaller watches", f"{smaller:,}")
    console.print(table)
    if len(clients) > limit:
        console.print(f" {len(clients) - limit:,} more not shown: raise --limit, or use --json.")


def _describe_client(client: ClientUsage) -> str:
    names = f"{client.user or '(unknown user)'}  {client.program or '(unknown program)'}"
    return printable(f"{names}  ({', '.join(sorted(client.routes))})")


def _describe_watch(watch: WatchUsage) -> str:
    within = watch.namespace and f"in {watch.namespace}"
    subject = " ".join(filter(None, (watch.resource, within, unquote(watch.view), watch.filters)))
    route = watch.route if watch.route == "cache" else f"{watch.route}: {watch.reason}"
    return printable(f"  {subject}  ({route})")
