"""The `shardwatch` command."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from proxy.cli import (
    advise,
    demo,
    dependents,
    disable,
    enable,
    inject,
    kubeconfig,
    load,
    owner,
    ranges,
    role,
    serve,
    status,
    top,
)
from proxy.cli.options import examples
from proxy.kube.status import SetupError

app = typer.Typer(
    help="Sharded LIST and WATCH for any Kubernetes cluster and any controller.",
    epilog=examples(
        "shardwatch serve --client-certs",
        "shardwatch kubeconfig --view by-namespace --shard 0-of-4 > shard-0.kubeconfig",
        "shardwatch demo  # Needs no cluster, but needs the `sandbox` extra.",
    ),
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # They would print local variables, tokens among them.
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for _module in (
    serve,
    demo,
    enable,
    disable,
    kubeconfig,
    inject,
    role,
    ranges,
    status,
    top,
    owner,
    advise,
    load,
    dependents,
):
    app.command(
        _module.__name__.rpartition(".")[2],
        epilog=_module.EXAMPLES,
        hidden=_module is dependents,  # Only the chart calls it.
    )(_module.command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"shardwatch {version('shardwatch')}")
        raise typer.Exit


@app.callback()
def _global_flags(
    _: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        app(prog_name="shardwatch")
    except SetupError as problem:
        sys.exit(f"shardwatch: {problem}")
