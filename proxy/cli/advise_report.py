"""Showing the advice on a view."""

from typing import NamedTuple

import msgspec
import yaml
from rich.console import Console
from rich.padding import Padding

from proxy.cli.printing import make_console, make_table, print_document
from proxy.filters.views import BUILT_IN_VIEWS
from proxy.observe.advice.evidence import LEASES, Evidence
from proxy.observe.advice.objections import Objection, objections_to_view
from proxy.observe.advice.proposal import LEASE_PLACEHOLDER, Proposal, propose

_USER_PLACEHOLDER = "system:serviceaccount:NAMESPACE:ACCOUNT"


class Advice(NamedTuple):
    evidence: Evidence
    objections: list[Objection]
    proposal: Proposal | None
    """Only one that has no objections."""


def judge(evidence: Evidence) -> Advice:
    proposal = propose(evidence) if evidence.shares < 2 or not evidence.sharded else None
    if evidence.sharded:
        objections = objections_to_view(evidence)
    else:
        objections = proposal.objections if proposal else []
    return Advice(evidence, objections, proposal if proposal and not proposal.objections else None)


def print_json(advice: Advice) -> None:
    shown = ("resource", "key", "watched", "writes")
    types = [
        {name: getattr(each, name) for name in shown} | {"objects": each.census.objects}
        for _, each in sorted(advice.evidence.types.items())
    ]
    document = {
        "view": advice.evidence.view,
        "clients": advice.evidence.clients,
        "types": types,
        "objections": advice.objections,
        "proposal": advice.proposal and advice.proposal.view,
        "notes": advice.proposal.notes if advice.proposal else [],
    }
    print_document(msgspec.to_builtins(document, order="deterministic"))


def print_text(advice: Advice) -> None:
    evidence, console = advice.evidence, make_console()
    title = f"Clients of the view {evidence.view}" if evidence.view else "Clients that use no view"
    table = make_table(title, ("resource", "sharded by", "watched", "writes"), ["objects"])
    for name, each in sorted(evidence.types.items()):
        table.add_row(
            name,
            each.key or "-",
            "yes" if each.watched else "no",
            ", ".join(sorted(each.writes)) or "-",
            f"{each.census.objects:,}" if each.census.objects else "-",
        )
    console.print(table)
    for objection in advice.objections:
        _print_finding(console, "Objection", "bold red", objection)
    if not advice.objections:
        console.print(" No objection.", style="bold green", end=" ")
        if any(each.writes for name, each in evidence.types.items() if name != LEASES):
            console.print("That covers only what the clients have done so far.\n")
        else:
            console.print("But the clients have done no work yet: give them some, and ask again.\n")
    if advice.proposal:
        _print_proposal(console, evidence.view or "my-controller", advice.proposal)


def _print_finding(console: Console, label: str, style: str, finding: Objection) -> None:
    console.print(f" {label}: {finding.kind} ({finding.resource})", style=style)
    console.print(
        Padding(f"Reason: {finding.reason}\nRemedy: {finding.remedy}", (0, 0, 1, 3), expand=False)
    )


def _print_proposal(console: Console, name: str, proposal: Proposal) -> None:
    for note in proposal.notes:
        _print_finding(console, "Note", "bold yellow", note)
    console.print(" Proposed view. If you have one already, keep its filters.\n", style="bold")
    # A built-in view cannot be redefined.
    view = proposal.view | {"users": [_USER_PLACEHOLDER]}
    views = {"my-controller" if name in BUILT_IN_VIEWS else name: view}
    text = yaml.safe_dump({"apiVersion": "shardwatch/v1", "views": views}, sort_keys=False)
    hint = "  # The controller's Lease. The proxy's log names it, after `advice:`."
    text = text.replace(LEASE_PLACEHOLDER, LEASE_PLACEHOLDER + hint)
    hint = "  # The controller's ServiceAccount. Fixed shards need no `users`."
    print(text.replace(_USER_PLACEHOLDER, _USER_PLACEHOLDER + hint), end="")
