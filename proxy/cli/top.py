"""`shardwatch top`."""

from typing import Annotated

from proxy.cli.kubeconfig import LOCAL
from proxy.cli.options import (
    ContextName,
    Kubeconfig,
    ProxyAuthority,
    StateDirectory,
    examples,
    flag,
)
from proxy.cli.status import AsJson

EXAMPLES = examples(
    "shardwatch top",
    "shardwatch top --server https://127.0.0.1:8443 --server https://127.0.0.1:8444 --json",
)


def command(
    kubeconfig: Kubeconfig = None,
    context: ContextName = None,
    servers: Annotated[
        list[str] | None,
        flag("server", f"A replica's URL. Repeat it to add up several replicas. Else {LOCAL}."),
    ] = None,
    certificate_authority: ProxyAuthority = None,
    state_dir: StateDirectory = None,
    limit: Annotated[
        int, flag("limit", "How many clients the table shows. JSON has them all.", min=1)
    ] = 20,
    as_json: AsJson = False,
) -> None:
    """List clients by user and program, most bytes first.

    You need the RBAC right to `get` the non-resource URL /shardwatch/top.
    """
    import asyncio

    from proxy.cli.top_report import ask_for_usage, print_json, print_table
    from proxy.upstream.kubeconfig import find_context

    own = find_context(kubeconfig, context)
    asking = ask_for_usage(servers or [LOCAL], certificate_authority, state_dir, own)
    replicas, clients = asyncio.run(asking)
    if as_json:
        print_json(replicas, clients)
    else:
        print_table(replicas, clients, limit)
