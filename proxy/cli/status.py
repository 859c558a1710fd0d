"""`shardwatch status`."""

from typing import Annotated

import typer

from proxy.cli.options import examples, flag

EXAMPLES = examples(
    "shardwatch status",
    "shardwatch status 127.0.0.1:8081 127.0.0.1:8082",
    "shardwatch status shardwatch-metrics.shardwatch.svc:8081 --json",
)


def command(
    replicas: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[ADDRESS]...",
            help="The metrics address of each replica, or one name that resolves to all of them. "
            "Else 127.0.0.1:8081.",
            envvar="SHARDWATCH_REPLICAS",
        ),
    ] = None,
    as_json: Annotated[bool, flag("json", "Print JSON instead of tables.")] = False,
) -> None:
    """Show feeds, watchers, lag, and each shard set's gaps and overlaps."""
    from proxy.cli.status_report import fetch_reports, print_json, print_tables

    (print_json if as_json else print_tables)(fetch_reports(replicas or ["127.0.0.1:8081"]))
