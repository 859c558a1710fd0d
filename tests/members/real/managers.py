"""kube-controller-manager as a member."""

MANAGER = "kube-controller-manager"

BY_OWNER = {
    "replicasets.apps": {"shardBy": "uid"},
    "pods": {"shardBy": "owner", "shareOwnerless": True},
}


def manager_command(cluster, kubeconfig, lease, controllers, *, mode, streaming):
    namespace, lease_name = lease.split("/")
    content_type = "json" if mode == "json" else "vnd.kubernetes.protobuf"
    return [
        cluster.binaries / MANAGER,
        f"--kubeconfig={kubeconfig}",
        "--secure-port=0",
        f"--controllers={controllers}",
        f"--kube-api-content-type=application/{content_type}",
        f"--feature-gates=WatchListClient={str(streaming).lower()}",
        f"--leader-elect-resource-namespace={namespace}",
        f"--leader-elect-resource-name={lease_name}",
        "--leader-elect-lease-duration=7s",
        "--leader-elect-renew-deadline=6s",
        "--leader-elect-retry-period=500ms",
    ]
