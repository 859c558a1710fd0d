"""The control plane: etcd and kube-apiserver, with RBAC on and no controllers or nodes."""

import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import yaml

from proxy.certificates import issue
from proxy.sandbox.binaries import control_plane
from proxy.sandbox.process import Process, answers, free_port
from proxy.upstream.kubeconfig import Context

_USERS: dict[str, Sequence[str]] = {"admin": ["system:masters"], "shardwatch": ["system:masters"]}


class Cluster:
    def __init__(
        self, directory: Path, *, users: Mapping[str, Sequence[str]] = {}, flags: Sequence[str] = ()
    ) -> None:
        """`users` maps names to groups. Each gets a static token, as do admin and shardwatch."""
        self.directory = directory
        self.binaries = control_plane()
        self.authority = issue("sandbox")
        self.ca_file = self.authority.write(directory, "ca").certificate
        self.serving = issue("server", issuer=self.authority).write(directory, "serving")
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        groups = {**_USERS, **users}
        self.tokens = {name: secrets.token_hex(16) for name in groups}
        lines = (f'{self.tokens[name]},{name},{name},"{",".join(groups[name])}"' for name in groups)
        (directory / "tokens.csv").write_text("\n".join(line.removesuffix(',""') for line in lines))
        etcd_port = free_port()
        self.etcd = self._etcd(etcd_port)
        self.api_server = self._api_server(etcd_port, flags)

    def __enter__(self) -> Self:
        try:
            self.etcd.start()
            self.api_server.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.api_server.kill()
        self.etcd.kill()

    def kubeconfig(self, user: str | dict[str, Any] = "admin", *, server: str = "") -> Path:
        """Write a kubeconfig for a user's name or credentials, and return its path."""
        credentials = {"token": self.tokens[user]} if isinstance(user, str) else user
        cluster = {"server": server or self.url, "certificate-authority": str(self.ca_file)}
        file = self.directory / f"kubeconfig-{secrets.token_hex(4)}"
        file.write_text(yaml.safe_dump(Context("sandbox", cluster, credentials).to_kubeconfig()))
        return file

    def _etcd(self, port: int) -> Process:
        client, peer = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{free_port()}"
        command = [
            f"{self.binaries}/etcd",
            f"--data-dir={self.directory}/etcd",
            f"--listen-client-urls={client}",
            f"--advertise-client-urls={client}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--heartbeat-interval=20",
            "--election-timeout=200",
            "--unsafe-no-fsync",
        ]
        return Process(command, self.directory / "etcd.log", ready=lambda: answers(port, "/health"))

    def _api_server(self, etcd_port: int, flags: Sequence[str]) -> Process:
        signing = issue("service-accounts").write(self.directory, "service-accounts")
        command = [
            f"{self.binaries}/kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{etcd_port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self.port}",
            f"--tls-cert-file={self.serving.certificate}",
            f"--tls-private-key-file={self.serving.key}",
            f"--client-ca-file={self.ca_file}",
            f"--token-auth-file={self.directory}/tokens.csv",
            "--authorization-mode=Node,RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={signing.certificate}",
            f"--service-account-signing-key-file={signing.key}",
            "--service-cluster-ip-range=10.0.0.0/16",
            # No controller makes default ServiceAccounts here, or takes taints off new Nodes.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            *flags,
        ]

        def ready() -> bool:
            paths = ("/readyz", "/api/v1/namespaces/default")
            token = self.tokens["admin"]
            return all(
                answers(self.port, path, ca_file=self.ca_file, token=token) for path in paths
            )

        return Process(command, self.directory / "kube-apiserver.log", ready=ready)
