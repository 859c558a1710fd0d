"""The chart, the image and real controllers, on a cluster with a real kubelet.

    KUBECONFIG=kind.kubeconfig make e2e IMAGE=shardwatch:dev [OLD_IMAGE=shardwatch:0.3.0] [SHORT=1]

The cluster must hold no other work, run Kubernetes 1.32 or later, and have the images. Its nodes
must run this machine's Linux programs, as kind's do. The tests freeze and kill processes on them,
the API server among them.
"""
