"""The control plane: etcd and kube-apiserver, with RBAC on and no controllers or nodes."""

import secrets
import ssl
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path
from typing import Any, Self

import orjson
import yaml

from proxy.certificates import issue
from proxy.config.model import Config
from proxy.kube.media import JSON
from proxy.kube.status import ApiError, SetupError
from proxy.sandbox.binaries import control_plane, etcd_reports_progress
from proxy.sandbox.process import Process, answers, free_port
from proxy.sandbox.rights import Right, chart_rights
from proxy.upstream.kubeconfig_model import single_context

FIRST_REVISION = 1_750_000_000_000_000_001
"""As on GKE, resourceVersions have 19 digits, which is more than a float holds."""

_USERS: dict[str, Sequence[str]] = {"admin": ["system:masters"], "shardwatch": []}
_RBAC = "rbac.authorization.k8s.io"
_GRANT_SECONDS = 60
_TOKEN_SECONDS = 365 * 24 * 3600


class Cluster:
    def __init__(
        self, directory: Path, *, users: Mapping[str, Sequence[str]] = {}, flags: Sequence[str] = ()
    ) -> None:
        """`users` maps names to groups. Each gets a static token, as do admin and shardwatch.

        shardwatch has the chart's rights for a proxy with no config, in the namespace `default`.
        """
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
        self.etcd_port = free_port()
        self.etcd = self._etcd(self.etcd_port)
        self.api_server = self._api_server(self.etcd_port, flags)

    def __enter__(self) -> Self:
        try:
            self._start_etcd_at(FIRST_REVISION)
            self.api_server.start()
            self.grant("shardwatch", chart_rights(Config(), "default"))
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
        file.write_text(yaml.safe_dump(single_context("sandbox", cluster, credentials)))
        return file

    def service_account(self, namespace: str, name: str) -> tuple[str, str]:
        """Make a ServiceAccount, and return its user name and a token."""
        self._create("/api/v1/namespaces", {"metadata": {"name": namespace}})
        accounts = f"/api/v1/namespaces/{namespace}/serviceaccounts"
        self._create(accounts, {"metadata": {"name": name}})
        request = {"spec": {"expirationSeconds": _TOKEN_SECONDS}}
        issued = self._create(f"{accounts}/{name}/token", request)
        return f"system:serviceaccount:{namespace}:{name}", issued["status"]["token"]

    def grant(self, user: str, rights: Mapping[str, Sequence[Right]]) -> None:
        """Give a user rights, by namespace, and wait until they are in force."""
        metadata = {"name": f"sandbox-{secrets.token_hex(4)}"}
        for namespace, held in rights.items():
            roles, kind = f"/apis/{_RBAC}/v1/clusterrole", "ClusterRole"
            if namespace:
                roles, kind = f"/apis/{_RBAC}/v1/namespaces/{namespace}/role", "Role"
                self._create("/api/v1/namespaces", {"metadata": {"name": namespace}})
            self._create(f"{roles}s", {"metadata": metadata, "rules": [r.to_rule() for r in held]})
            binding = {
                "metadata": metadata,
                "roleRef": {"apiGroup": _RBAC, "kind": kind, **metadata},
                "subjects": [{"kind": "User", "name": user}],
            }
            self._create(f"{roles}bindings", binding)
            self._wait_until_allowed(user, namespace, held[0])

    def _wait_until_allowed(self, user: str, namespace: str, right: Right) -> None:
        attributes = {"namespace": namespace, "verb": right.verbs.split()[0], "name": right.name}
        attributes |= {"group": right.group, "resource": right.resource}
        review = {"spec": {"user": user, "resourceAttributes": attributes}}
        reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        deadline = time.monotonic() + _GRANT_SECONDS
        while not self._create(reviews, review)["status"]["allowed"]:
            if time.monotonic() > deadline:
                raise SetupError(f"{user} was granted {right}, and is still refused")
            time.sleep(0.02)

    def _create(self, path: str, body: object) -> Any:
        """POST as admin. It is no error if the object exists."""
        tls = ssl.create_default_context(cafile=self.ca_file)
        headers = {"Authorization": f"Bearer {self.tokens['admin']}", "Content-Type": JSON}
        with closing(HTTPSConnection("127.0.0.1", self.port, timeout=60, context=tls)) as server:
            server.request("POST", path, orjson.dumps(body), headers)
            reply = server.getresponse()
            if reply.status not in (201, 409):
                raise ApiError.from_status(reply.read(), reply.status)
            return orjson.loads(reply.read())

    def _start_etcd_at(self, revision: int) -> None:
        """etcd counts on from its last compaction, so one is made and its record is raised."""
        self.etcd.start()
        with closing(HTTPConnection("127.0.0.1", self.etcd_port, timeout=60)) as etcd:
            etcd.request("POST", "/v3/kv/compaction", b'{"revision": 1, "physical": true}')
            etcd.getresponse().read()
        self.etcd.terminate()
        database = self.directory / "etcd/member/snap/db"
        compacted, raised = (b"CompactRev" + each.to_bytes(8) for each in (1, revision))
        if compacted not in (data := database.read_bytes()):
            raise SetupError(f"etcd has recorded no compaction in {database}")
        database.write_bytes(data.replace(compacted, raised))
        self.etcd.start()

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
            # With this gate and an old etcd, a watch with no RV gets 504 after any unrelated write.
            *([] if etcd_reports_progress() else ["--feature-gates=WatchList=false"]),
            *flags,
        ]

        def ready() -> bool:
            paths = ("/readyz", "/api/v1/namespaces/default")
            token = self.tokens["admin"]
            return all(
                answers(self.port, path, ca_file=self.ca_file, token=token) for path in paths
            )

        return Process(command, self.directory / "kube-apiserver.log", ready=ready)
