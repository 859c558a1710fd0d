"""`shardwatch advise`."""

from typing import Annotated

import typer

from proxy.cli.options import examples, flag, parsed
from proxy.cli.status import AsJson, Replicas
from proxy.kube.status import SetupError
from proxy.kube.units import parse_duration

EXAMPLES = examples(
    "shardwatch advise --view workloads",
    "shardwatch advise --view workloads --since 5m shardwatch-metrics.shardwatch.svc:8081",
)


def command(
    replicas: Replicas = None,
    view: Annotated[
        str,
        flag(
            "view", "Judge this view's clients, and not those without a view.", show_default=False
        ),
    ] = "",
    since: Annotated[str, flag("since", "How far back to look, at most 30m.")] = "30m",
    as_json: AsJson = False,
) -> None:
    """Say whether a controller may be sharded, by what it has watched and written.

    Exits 1 if there is an objection. If there is none, proposes a view for an unsharded controller.
    """
    from proxy.cli.advise_report import print_json, print_text
    from proxy.cli.replicas import ask_replicas
    from proxy.observe.advice.evidence import REMEMBER_SECONDS, Evidence, merge_evidence
    from proxy.observe.advice.objections import objections

    if not 0 < (seconds := parsed("since", parse_duration, since)) <= REMEMBER_SECONDS:
        raise SetupError(f"--since: give more than 0s, and at most {REMEMBER_SECONDS // 60}m")
    answers = ask_replicas(replicas, "advicez", Evidence, view=view, seconds=str(seconds))
    evidence = merge_evidence(answers.values())[view]
    if not evidence.types:
        where = f"through the view {view!r}" if view else "without a view"
        raise SetupError(
            f"no client has watched or written {where} in the last {since}, so there is nothing "
            "to judge; run the controller through the proxy, and give it some work"
        )
    found = objections(evidence)
    (print_json if as_json else print_text)(evidence, found)
    if found:
        raise typer.Exit(1)
