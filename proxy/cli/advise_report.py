"""Showing the advice on a view."""

from typing import Any

import msgspec
from rich.padding import Padding

from proxy.adopt.view import default_view
from proxy.cli.printing import make_console, make_table, print_document
from proxy.kube import kube_yaml
from proxy.observe.advice.evidence import LEASES, Evidence
from proxy.observe.advice.objections import Objection, notes, own_types


def print_json(evidence: Evidence, objections: list[Objection]) -> None:
    shown = ("resource", "key", "watched", "writes")
    types = [
        {name: getattr(each, name) for name in shown} | {"objects": each.census.objects}
        for _, each in sorted(evidence.types.items())
    ]
    document = {
        "view": evidence.view,
        "clients": evidence.clients,
        "types": types,
        "objections": objections,
        "proposal": None if objections else _proposal(evidence),
        "notes": list(notes(evidence)),
    }
    print_document(msgspec.to_builtins(document, order="deterministic"))


def print_text(evidence: Evidence, objections: list[Objection]) -> None:
    console = make_console()
    title = f"Clients of the view {evidence.view}" if evidence.view else "Clients that use no view"
    key = "sharded by" if evidence.sharded else "would go by"
    table = make_table(title, ("resource", key, "watched", "writes"), ["objects"])
    for name, each in sorted(evidence.types.items()):
        table.add_row(
            name,
            each.key or "-",
            "yes" if each.watched else "no",
            ", ".join(sorted(each.writes)) or "-",
            f"{each.census.objects:,}" if each.census.objects else "-",
        )
    console.print(table)
    for found in (*objections, *notes(evidence)):
        label, style = ("Objection", "bold red") if found in objections else ("Note", "bold yellow")
        console.print(f" {label}: {found.kind} ({found.resource})", style=style)
        text = f"Reason: {found.reason}\nRemedy: {found.remedy}"
        console.print(Padding(text, (0, 0, 1, 3), expand=False))
    if objections:
        console.print(
            " For the objects' names, find the messages `advice: ...` in the proxy's log."
        )
        return
    if not evidence.has_worked:
        console.print(
            " The clients have written nothing. If they should, give them work and ask again."
        )
        return
    console.print(" No objection.", style="bold green", end=" ")
    console.print("That covers only what the clients have done so far.\n")
    if view := _proposal(evidence):
        console.print(" Proposed view. Fill in the capitals, or run `shardwatch enable`.\n")
        view["users"] = ["system:serviceaccount:NAMESPACE:ACCOUNT"]
        views = {evidence.view or "my-controller": view}
        print(kube_yaml.dump({"apiVersion": "shardwatch/v1", "views": views}), end="")


def _proposal(evidence: Evidence) -> dict[str, Any] | None:
    if evidence.sharded or not evidence.has_worked:
        return None
    groups = (each.resource.partition(".")[2] for each in own_types(evidence) if each.custom)
    return default_view("NAMESPACE", groups, ["NAME"] if LEASES in evidence.types else [])
