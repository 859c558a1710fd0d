"""`shardwatch dependents`."""

import asyncio
from functools import partial
from typing import Annotated

import typer

from proxy.cli.options import ContextName, Kubeconfig, examples
from proxy.kube.names import parse_reference
from proxy.kube.status import SetupError
from proxy.upstream.credentials import Credentials
from proxy.upstream.kubeconfig import find_context

EXAMPLES = examples("shardwatch dependents shardwatch/shardwatch")


def command(
    service: Annotated[str, typer.Argument(help="The proxy's Service: NAMESPACE/NAME.")],
    kubeconfig: Kubeconfig = None,
    context: ContextName = None,
) -> None:
    """Name the workloads that are injected with a proxy, and exit 1 if there are any."""
    from proxy.adopt.api import connect
    from proxy.adopt.dependents import dependents

    try:
        namespace, name = parse_reference(service)
    except ValueError as problem:
        raise SetupError(str(problem)) from None

    async def find() -> list[tuple[str, str]]:
        async with connect(Credentials(partial(find_context, kubeconfig), context)) as api:
            return await dependents(api, name, namespace)

    if not (found := asyncio.run(find())):
        print(f"No workload is injected with {service}.")
        return
    print(f"Without {service}, these workloads would lose the Kubernetes API:")
    for where, workload in found:
        print(f"  {workload} -n {where}")
    print("Run `shardwatch disable` on each, or apply its manifest without `shardwatch inject`.")
    raise typer.Exit(1)
