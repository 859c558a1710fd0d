"""`shardwatch owner`."""

import asyncio
from functools import partial
from typing import Annotated

import typer

from proxy.cli.options import ConfigFile, ContextName, Kubeconfig, examples, flag
from proxy.filters.shard import MAX_SHARDS
from proxy.kube.status import SetupError

EXAMPLES = examples(
    "shardwatch owner deployment -n shop web",
    "shardwatch owner pods -n shop web-0 --config views.yaml",
    "shardwatch owner pods -n shop web-0 --view by-uid --shards 3",
)


def command(
    resource: Annotated[
        str, typer.Argument(metavar="RESOURCE", help="As for kubectl: pods, deploy, jobs.batch.")
    ],
    name: Annotated[str, typer.Argument(metavar="NAME", help="The object's name.")],
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="The object's. Else the context's.")
    ] = None,
    view: Annotated[str | None, flag("view", "Answer for this view only.")] = None,
    shards: Annotated[
        int | None, flag("shards", "For this many fixed shards of --view.", min=1, max=MAX_SHARDS)
    ] = None,
    config: ConfigFile = None,
    proxy_namespace: Annotated[
        str | None, flag("proxy-namespace", "Where the proxy keeps its state. Else search for it.")
    ] = None,
    kubeconfig: Kubeconfig = None,
    context: ContextName = None,
) -> None:
    """Say which member or fixed shard has an object, and why.

    It asks the cluster, with your own rights. Fixed shards are known from --config, or from --view
    with --shards. Exits 1 if the object has no owner at the moment.
    """
    from proxy.cli.owner_lookup import Question, look_up
    from proxy.config.load import load_config
    from proxy.upstream.credentials import Credentials
    from proxy.upstream.kubeconfig import find_context

    if shards and not view:
        raise SetupError("--shards needs a --view")
    credentials = Credentials(partial(find_context, kubeconfig), context)
    question = Question(
        resource=resource,
        name=name,
        namespace=namespace or credentials.namespace,
        view=view,
        shards=shards,
        config=load_config(config),
        proxy_namespace=proxy_namespace,
    )
    answers = asyncio.run(look_up(credentials, question))
    print("\n\n".join(answer.text for answer in answers))
    if any(answer.orphaned for answer in answers):
        raise typer.Exit(1)
