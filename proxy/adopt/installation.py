"""Finding the proxy that the chart has installed, and the CAs that a Pod must trust."""

from dataclasses import dataclass

from yarl import URL

from proxy.adopt.api import Api, if_it_exists, stub
from proxy.adopt.injection import Target
from proxy.kube.status import SetupError

_CHART = "app.kubernetes.io/name=shardwatch,app.kubernetes.io/component="
_RELEASE = "app.kubernetes.io/instance"


@dataclass(frozen=True, slots=True)
class Installation:
    namespace: str
    name: str
    """The name of its Service, its Deployment and its ServiceAccount."""
    release: str

    @property
    def url(self) -> URL:
        return URL(f"https://{self.name}.{self.namespace}.svc")

    @property
    def members_role(self) -> str:
        """The ClusterRole with the rights that it needs where members run."""
        return f"{self.name}:{self.namespace}:members"

    async def read_authorities(self, api: Api) -> str:
        selector = f"{_CHART}ca,{_RELEASE}={self.release}"
        listed = await api.core.list_namespaced_config_map(self.namespace, label_selector=selector)
        return "".join((each.data or {}).get("ca.crt", "") for each in listed.items)

    async def check_ready(self, api: Api) -> None:
        deployment = await api.read(stub("Deployment", self.name, self.namespace))
        if deployment and not deployment["status"].get("readyReplicas"):
            raise SetupError(f"no Pod of the proxy {self.namespace}/{self.name} is ready")


async def installed_proxies(api: Api, server: URL | None) -> list[Installation]:
    """Every release of the chart, or only the one that `server` names."""
    listed = await api.core.list_service_for_all_namespaces(label_selector=f"{_CHART}proxy")
    found = [
        Installation(metadata.namespace, metadata.name, metadata.labels.get(_RELEASE, ""))
        for metadata in (service.metadata for service in listed.items)
    ]
    host = f"{server.host}." if server else ""
    return [each for each in found if host.startswith(f"{each.url.host}.")] or found


def choose_proxy(found: list[Installation], server: URL | None) -> Installation | None:
    """None if `server` is a proxy that runs without the chart."""
    if len(found) > 1:
        choices = " or ".join(str(each.url) for each in found)
        raise SetupError(f"the cluster has several proxies; give --server {choices}")
    if not (found or server):
        raise SetupError(
            "the cluster has no proxy. Install the chart, or give --server and "
            "--certificate-authority"
        )
    return found[0] if found else None


async def target_for(
    api: Api, namespace: str, proxy: Installation | None, server: URL | None, authorities: str
) -> Target:
    """The Pods keep the cluster's CA too, for kubelets and kubernetes.default.svc."""
    if proxy:
        server, authorities = server or proxy.url, authorities or await proxy.read_authorities(api)
    if not (server and authorities):
        raise SetupError(f"the CA of {server} is not published; give --certificate-authority")
    try:
        target = Target(server.raw_host or "", server.port or 443, "")
        target = target.also_trusting(authorities.encode())
        with if_it_exists():
            root = await api.core.read_namespaced_config_map("kube-root-ca.crt", namespace)
            target = target.also_trusting(root.data["ca.crt"].encode())
    except ValueError:
        raise SetupError(f"the CA of {server}, or the cluster's, is not in PEM") from None
    return target
