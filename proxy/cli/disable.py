"""`shardwatch disable`."""

from proxy.cli.enable_options import Namespace, Session, Timeout, WorkloadName
from proxy.cli.options import ContextName, Kubeconfig, examples

EXAMPLES = examples("shardwatch disable deployment/my-operator -n operators")


def command(
    workload: WorkloadName,
    namespace: Namespace = None,
    timeout: Timeout = "3m",
    kubeconfig: Kubeconfig = None,
    context: ContextName = None,
) -> None:
    """Return a workload to what it was before `enable`, and remove what that made."""
    from proxy.adopt.enabling import disable

    session = Session(workload, namespace, timeout, kubeconfig, context)
    session.run(disable)
    print(f"{session.workload} is not sharded.")
