"""`shardwatch serve` as a child process, in front of a sandbox cluster."""

import os
import sys
from pathlib import Path
from typing import Self

from proxy.config.load import load_config
from proxy.sandbox.cluster import Cluster
from proxy.sandbox.process import Process, answers, free_port
from proxy.sandbox.rights import chart_rights


class Replica:
    def __init__(
        self,
        cluster: Cluster,
        *flags: str,
        config: str = "",
        kubeconfig: Path | None = None,
        server: str = "",
        namespace: str = "shardwatch",
    ) -> None:
        """`config` is the text of a config file. Flags override the sandbox's own.

        Unless it is given a kubeconfig, the replica is a ServiceAccount with the rights that the
        chart would grant for this config, and reaches the API server at `server`, or directly.
        Replicas with the same `namespace` share their state.
        """
        self.namespace = namespace
        self.port, metrics_port = free_port(), free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.metrics_url = f"http://127.0.0.1:{metrics_port}"
        self.config_file = cluster.directory / f"shardwatch-{self.port}.yaml"
        self.config_file.write_text(config or "apiVersion: shardwatch/v1\n")
        self.user, token = cluster.service_account(namespace, f"shardwatch-{self.port}")
        if not kubeconfig:
            settings, client_certs = load_config(self.config_file), any(map(_accepts_certs, flags))
            cluster.grant(self.user, chart_rights(settings, namespace, client_certs=client_certs))
            kubeconfig = cluster.kubeconfig({"token": token}, server=server)
        self.kubeconfig = kubeconfig
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("SHARDWATCH_")}
        command = [
            *(sys.executable, "-m", "proxy", "serve"),
            f"--kubeconfig={kubeconfig}",
            f"--listen=127.0.0.1:{self.port}",
            f"--metrics-listen=127.0.0.1:{metrics_port}",
            f"--tls-cert-file={cluster.serving.certificate}",
            f"--tls-private-key-file={cluster.serving.key}",
            f"--config={self.config_file}",
            *flags,
        ]
        self.process = Process(
            command,
            cluster.directory / f"shardwatch-{self.port}.log",
            ready=lambda: answers(metrics_port, "/readyz"),
            environment=inherited | {"SHARDWATCH_NAMESPACE": namespace},
        )

    def __enter__(self) -> Self:
        try:
            self.process.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()


def _accepts_certs(flag: str) -> bool:
    return flag.startswith(("--client-certs", "--client-ca-file"))
