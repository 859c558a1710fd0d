"""`shardwatch serve` as a child process, in front of a sandbox cluster."""

import os
import sys
from pathlib import Path
from typing import Self

from proxy.sandbox.cluster import Cluster
from proxy.sandbox.process import Process, answers, free_port


class Replica:
    def __init__(
        self, cluster: Cluster, *flags: str, config: str = "", kubeconfig: Path | None = None
    ) -> None:
        """`config` is the text of a config file. Flags override the sandbox's own."""
        self.port, metrics_port = free_port(), free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.metrics_url = f"http://127.0.0.1:{metrics_port}"
        self.config_file = cluster.directory / f"shardwatch-{self.port}.yaml"
        self.config_file.write_text(config or "apiVersion: shardwatch/v1\n")
        command = [
            *(sys.executable, "-m", "proxy", "serve"),
            f"--kubeconfig={kubeconfig or cluster.kubeconfig('shardwatch')}",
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
            environment={k: v for k, v in os.environ.items() if not k.startswith("SHARDWATCH_")},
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
