"""`shardwatch status`."""

from typing import Annotated

import typer

from proxy.cli.options import examples, flag

EXAMPLES = examples(
    "shardwatch status",
    "shardwatch status --check 127.0.0.1:8081 127.0.0.1:8082",
    "shardwatch status shardwatch-metrics.shardwatch.svc:8081 --json",
)

Replicas = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[ADDRESS]...",
        help="The metrics address of each replica, or one name that resolves to all of them. "
        "Else 127.0.0.1:8081.",
        envvar="SHARDWATCH_REPLICAS",
    ),
]
AsJson = Annotated[bool, flag("json", "Print JSON instead of tables.")]


def command(
    replicas: Replicas = None,
    as_json: AsJson = False,
    check: Annotated[
        bool, flag("check", "Exit 1 on any gap, overlap, missing leader, stuck handover or harm.")
    ] = False,
) -> None:
    """Show feeds, watchers, each view's members, and each shard set's gaps and overlaps."""
    from proxy.cli.replicas import ask_replicas
    from proxy.cli.status_report import print_json, print_tables
    from proxy.observe.faults import find_faults
    from proxy.observe.report import Report

    reports = ask_replicas(replicas, "statusz", Report)
    faults = list(find_faults(reports.values()))
    (print_json if as_json else print_tables)(reports, faults)
    if check and faults:
        raise typer.Exit(1)
