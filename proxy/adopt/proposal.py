"""The first half of `enable`: read the cluster, judge the workload, and write its manifests."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from yarl import URL

from proxy.adopt import manifests
from proxy.adopt.api import Api, if_it_exists
from proxy.adopt.checks import find_evidence
from proxy.adopt.edits import Object, annotation
from proxy.adopt.installation import Installation, choose_proxy, installed_proxies, target_for
from proxy.adopt.rules import Rules, choose_rules
from proxy.adopt.survey import Survey, survey
from proxy.adopt.verdict import judge, recognise, wrapped
from proxy.adopt.workload import Workload, view_of
from proxy.kube.services import Purpose
from proxy.refusals import Reason


@dataclass(frozen=True, slots=True, kw_only=True)
class Wishes:
    """The command's flags."""

    accepted: Collection[Reason]
    view: Object | None
    server: URL | None
    authorities: str
    dry_run: bool


@dataclass(frozen=True, slots=True)
class Proposal:
    found: Survey
    rules: Rules
    proxy: Installation | None
    manifests: list[Object]
    """The RBAC objects, and last the workload."""


async def propose(
    api: Api, workload: Workload, wishes: Wishes, say: Callable[[str], None]
) -> Proposal:
    """Read the cluster and say what it holds, or raise SetupError with the reasons to refuse."""

    def report(topic: str, text: str) -> None:
        say(wrapped(text, f"  {topic:<11}"))

    proxies = await installed_proxies(api, wishes.server)
    found = await survey(api, workload, proxies)
    say(str(workload))
    for topic, text in found.describe():
        report(topic, text)
    entry = recognise(found)
    rules = await choose_rules(api, found, wishes.view, entry.rules if entry else {})
    report("Leases", rules.describe_election())
    urls = [wishes.server] if wishes.server else [each.url for each in proxies]
    evidence = find_evidence(found, [url.raw_host or "" for url in urls])
    verdict = judge(found, entry, evidence, wishes.accepted)
    for topic, text in verdict.remarks:
        report(topic, text)

    proxy = choose_proxy(proxies, wishes.server)
    target = await target_for(api, workload.namespace, proxy, wishes.server, wishes.authorities)
    report("Proxy", f"{target.host}:{target.port}")
    injected, warnings = manifests.injected(found.manifest, target, await _referred_to(api, found))
    if not proxy:
        warnings.append("the chart did not install this proxy, so its rights are yours to grant")
    if wishes.dry_run and not (rules.leases or view_of(found.manifest)):
        warnings.append(
            "it elects no leader, so a rolling update would run its old Pod beside the first "
            "member. Scale it to 0 before you apply these manifests"
        )
    for warning in warnings:
        report("Warning", warning)
    for advice in _advice(found):
        report("Advice", advice)

    grants = manifests.grants(api, found, proxy, elects=bool(rules.leases))
    members = manifests.members(found, injected, rules.view, verdict.accepted)
    return Proposal(found, rules, proxy, [*grants, members])


def _advice(found: Survey) -> Iterator[str]:
    """These fields belong to whoever installs the operator, so `enable` does not change them."""
    spec = found.manifest["spec"]
    rolling = spec.get("strategy", {}).get("rollingUpdate", {})
    if found.workload.kind == "Deployment" and rolling.get("maxUnavailable") not in (0, "0%"):
        yield (
            "Give it a rolling update with maxUnavailable: 0. Otherwise, a new version that cannot "
            "start stops the work of the members that it was to replace."
        )
    if spec["replicas"] < 2 and any(port.purpose == Purpose.WEBHOOKS for port in found.ports):
        yield "Run at least two replicas, so that one answers webhooks while another is replaced."
    if release := annotation(found.manifest, "meta.helm.sh/release-name"):
        yield (
            f"Set the number of replicas in the values of the Helm release {release}. After "
            "`kubectl scale`, Helm 4 refuses to upgrade it."
        )


async def _referred_to(api: Api, found: Survey) -> list[Object]:
    """Its ServiceAccount and `envFrom` ConfigMaps, which `inject` needs to see."""
    namespace, pod = found.workload.namespace, found.manifest["spec"]["template"]["spec"]
    sources = (source for each in pod["containers"] for source in each.get("envFrom", ()))
    names = [each["configMapRef"]["name"] for each in sources if "configMapRef" in each]
    referred = []
    for path in (f"serviceaccounts/{found.account}", *(f"configmaps/{name}" for name in names)):
        with if_it_exists():
            referred.append(await api.ask("GET", f"/api/v1/namespaces/{namespace}/{path}"))
    return referred
