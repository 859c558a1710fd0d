"""`shardwatch enable`."""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from proxy.certificates import read_authorities
from proxy.cli.enable_options import Namespace, Session, Timeout, WorkloadName
from proxy.cli.inject import parse_server
from proxy.cli.options import ContextName, Kubeconfig, examples, flag
from proxy.kube import kube_yaml
from proxy.refusals import Reason

if TYPE_CHECKING:
    from proxy.adopt.switch import Switch

EXAMPLES = examples(
    "shardwatch enable deployment/my-operator -n operators",
    "shardwatch enable deployment/my-operator -n operators --accept other-namespaces",
    "shardwatch enable deployment/my-operator -n operators --dry-run > sharded.yaml",
)


def command(
    workload: WorkloadName,
    namespace: Namespace = None,
    accept: Annotated[
        list[Reason] | None,
        flag(
            "accept",
            "Go on in spite of this reason to refuse. It may be repeated.",
            metavar="REASON",
        ),
    ] = None,
    view_file: Annotated[
        Path | None, flag("view-file", "A file with a view to use in place of the default.")
    ] = None,
    dry_run: Annotated[bool, flag("dry-run", "Print the manifests, and change nothing.")] = False,
    server: Annotated[
        str | None, flag("server", "The proxy's URL, as Pods reach it. Default: the chart's.")
    ] = None,
    certificate_authority: Annotated[
        Path | None, flag("certificate-authority", "The proxy's CA. Default: the chart's.")
    ] = None,
    timeout: Timeout = "3m",
    kubeconfig: Kubeconfig = None,
    context: ContextName = None,
) -> None:
    """Have an operator's replicas share its work, or say why that is not safe.

    It waits until the members work. If they do not, it undoes its change and exits 1.
    """
    from proxy.adopt.edits import for_git
    from proxy.adopt.enabling import enable
    from proxy.adopt.proposal import Wishes, propose
    from proxy.adopt.rules import read_view_file

    session = Session(workload, namespace, timeout, kubeconfig, context)
    wishes = Wishes(
        accepted=accept or (),
        view=read_view_file(view_file, session.workload) if view_file else None,
        server=parse_server(server) if server else None,
        authorities=read_authorities(certificate_authority).decode()
        if certificate_authority
        else "",
        dry_run=dry_run,
    )

    async def work(switch: "Switch") -> None:
        say = partial(print, file=sys.stderr) if dry_run else switch.say
        proposal = await propose(switch.api, switch.workload, wishes, say)
        if dry_run:
            print(
                "---\n".join(kube_yaml.dump(for_git(each)) for each in proposal.manifests), end=""
            )
        else:
            await enable(switch, proposal)
            say(f"{switch.workload} is sharded. Scale it as you like.")

    session.run(work)
