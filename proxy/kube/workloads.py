"""Which workload a Pod belongs to, and which role it has there."""

from collections.abc import Mapping

ROLE_ANNOTATION = "shardwatch.io/role"


def workload_behind(kind: str, name: str, labels: Mapping[str, str]) -> tuple[str, str]:
    """The kind and name of the workload whose Pods have this controlling owner and these labels.

    That is the owner itself, unless it is a Deployment's ReplicaSet. A Deployment names each
    ReplicaSet after itself and a hash, and also puts that hash in a label.
    """
    hashes = (value for key, value in labels.items() if key.endswith("pod-template-hash"))
    if kind == "ReplicaSet" and (stem := name.removesuffix(f"-{next(hashes, '')}")) != name:
        return "Deployment", stem
    return kind, name
