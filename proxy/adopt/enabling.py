"""The two commands: look, judge, plan, and then change the cluster or take the change back."""

import asyncio
import textwrap
from collections.abc import Callable, Collection
from dataclasses import dataclass

from kubernetes_asyncio.client import AutoscalingV2Api
from yarl import URL

from proxy.adopt import leftovers, manifests
from proxy.adopt.api import Api, if_it_exists, title
from proxy.adopt.checks import refusals
from proxy.adopt.edits import Object, has_undo
from proxy.adopt.election import held_leases, is_running
from proxy.adopt.installation import Installation, find_installation, target_for
from proxy.adopt.plan import Change, is_needed, plan
from proxy.adopt.rules import Rules, carried_rules, choose_rules
from proxy.adopt.survey import Survey, survey
from proxy.adopt.switch import Switch
from proxy.adopt.workload import Workload, view_of
from proxy.kube.status import ApiError, SetupError
from proxy.refusals import Reason, Refusal

_WIDTH = 100


@dataclass(frozen=True, slots=True, kw_only=True)
class Wishes:
    accepted: Collection[Reason]
    view: Object | None
    server: URL | None
    authorities: str
    for_git: bool


@dataclass(frozen=True, slots=True)
class Proposal:
    found: Survey
    rules: Rules
    proxy: Installation | None
    manifests: list[Object]


async def propose(
    api: Api, workload: Workload, wishes: Wishes, say: Callable[[str], None]
) -> Proposal:
    """Read the cluster and say what it holds, or raise SetupError with the reasons to refuse."""

    def report(topic: str, text: str) -> None:
        say(_wrapped(text, f"  {topic:<11}"))

    found = await survey(api, workload)
    say(str(workload))
    for topic, text in found.describe():
        report(topic, text)
    rules = await choose_rules(api, found, wishes.view)
    report("Leases", rules.describe_election())
    # A guess about Pods that run would be tried out on them. Git's reader can still correct one.
    elects = bool(rules.leases) and not (rules.doubt and any(map(is_running, found.pods)))
    reasons = refusals(found, elects=elects)
    if standing := [each for each in reasons if each.reason not in wishes.accepted]:
        raise SetupError(_refusal_text(workload, standing))
    for each in reasons:
        report("Accepted", f"{each.reason}: {' '.join(each.evidence)}")

    proxy = await find_installation(api, wishes.server)
    target = await target_for(api, workload.namespace, proxy, wishes.server, wishes.authorities)
    report("Proxy", f"{target.host}:{target.port}")
    if not proxy:
        report("Warning", "the chart did not install this proxy, so its rights are yours to grant")
    injected, warnings = manifests.injected(found.manifest, target, await _referred_to(api, found))
    for warning in warnings:
        report("Warning", warning)

    recreate = wishes.for_git and not (rules.leases or view_of(found.manifest))
    if recreate and workload.kind == "Deployment":
        report("Strategy", "Recreate, so that its Pods stop before the first member starts")
    members = manifests.members(found, injected, rules.view, recreate=recreate)
    wanted = manifests.grants(api, found, proxy, elects=bool(rules.leases))
    if found.webhook_ports and elects:
        wanted += await manifests.exemptions(api, found, proxy) if proxy else ()
        wanted += [manifests.observers(workload, members), *manifests.redirected_services(found)]
    return Proposal(found, rules, proxy, [*wanted, members])


async def enable(switch: Switch, proposal: Proposal) -> None:
    api, workload, found = switch.api, switch.workload, proposal.found
    was_sharded = bool(view_of(found.manifest))
    if not (was_sharded or any(map(is_running, found.pods))):
        raise SetupError(f"no Pod of {workload} runs, so nothing would show that members work")
    if proposal.proxy:
        await proposal.proxy.check_ready(api)
    changes = await plan(api, workload, proposal.manifests)
    _announce(switch, changes)
    begun: list[Change] = []
    try:
        for change in changes:
            begun.append(change)
            await switch.make(change)
            await switch.settle(change)
        await switch.until_members_work()
        await _check_outcome(switch, proposal, changes)
    except (SetupError, ApiError, asyncio.CancelledError) as problem:
        cause = str(problem) or "it was interrupted"
        if not begun:
            raise SetupError(cause) from None
        switch.say(f"Undoing the change, because {cause}")
        try:
            await _take_back(switch, [change.reversed() for change in reversed(begun)])
        except (SetupError, ApiError) as second:
            raise SetupError(
                f"{cause}\nUndoing the change failed too: {second}\n"
                f"To finish that, run: shardwatch disable {workload.arguments}"
            ) from None
        raise SetupError(f"the change to {workload} was undone, because {cause}") from None


async def disable(switch: Switch) -> None:
    api, workload = switch.api, switch.workload
    live = await api.read(workload.stub)
    if live and view_of(live) and not has_undo(live, workload.owner):
        raise SetupError(
            f"{workload} did not get its view from `shardwatch enable`, so what it was before is "
            "not known. Scale it to 0, wait until its Pods have gone, and apply its own manifest"
        )
    if live and view_of(live) and not carried_rules(workload, live).leases:
        await _refuse_autoscaler(api, workload)
    changes = await plan(api, workload, [])
    if not (live or changes):
        raise SetupError(f"there is no {workload}")
    _announce(switch, changes)
    try:
        await _take_back(switch, changes)
    except (SetupError, ApiError) as problem:
        raise SetupError(
            f"{problem}\nIf anything is left to do, running this again does it"
        ) from None


async def _refuse_autoscaler(api: Api, workload: Workload) -> None:
    autoscalers = AutoscalingV2Api(api).list_namespaced_horizontal_pod_autoscaler
    for each in (await autoscalers(workload.namespace)).items:
        target = each.spec.scale_target_ref
        if Workload(target.kind, workload.namespace, target.name) == workload:
            raise SetupError(
                f"{workload} elects no leader, so every unsharded replica would do all the work. "
                f"First delete the HorizontalPodAutoscaler {each.metadata.name}"
            )


async def _take_back(switch: Switch, changes: list[Change]) -> None:
    """If the Pods do not come up, the rest is still taken back."""
    api, workload, late = switch.api, switch.workload, None
    own = [each for each in changes if each.concerns(workload)]
    services = [each for each in changes if each.subject["kind"] == "Service"]
    for change in own:
        await switch.make(change)
    live = await api.read(workload.stub)
    if unsharded := not (live and view_of(live)):
        await switch.see_members_off()  # It may have been deleted or rolled back just now.
    for change in services:
        await switch.make(change)
    try:
        if own:  # Observers answer webhooks until its own Pods can.
            await switch.until_ready(workload, "its Pods")
    except SetupError as problem:
        late = SetupError(f"{workload} is as it was, but its Pods are not ready: {problem}")
    for change in changes:
        if change not in own + services:
            await switch.make(change)
    if unsharded:
        await leftovers.remove_revisions(api, workload)
    if late:
        raise late


def _announce(switch: Switch, changes: list[Change]) -> None:
    switch.say("Changes" if changes else "Nothing to change")
    for change in changes:
        switch.say(f"  {change}")


async def _check_outcome(switch: Switch, proposal: Proposal, changes: list[Change]) -> None:
    api, workload = switch.api, switch.workload
    for change in changes:
        if change.old and change.new and await is_needed(api, change):
            raise SetupError(f"something else has changed {title(change.new)} back")
    pods = await workload.pods(api, proposal.found.manifest)
    if missed := await held_leases(api, workload, pods):
        raise SetupError(
            f"a member holds the Lease {missed[0]}, which its view does not list, so the others "
            "would never work. List it under `leases` in a --view-file"
        )


async def _referred_to(api: Api, found: Survey) -> list[Object]:
    """What decides whether its Pods have a token, and where they send requests."""
    namespace, pod = found.workload.namespace, found.manifest["spec"]["template"]["spec"]
    sources = (source for each in pod["containers"] for source in each.get("envFrom", ()))
    names = [each["configMapRef"]["name"] for each in sources if "configMapRef" in each]
    referred = []
    for path in (f"serviceaccounts/{found.account}", *(f"configmaps/{name}" for name in names)):
        with if_it_exists():
            referred.append(await api.ask("GET", f"/api/v1/namespaces/{namespace}/{path}"))
    return referred


def _refusal_text(workload: Workload, standing: list[Refusal]) -> str:
    lines = [f"{workload} is not safe to shard. Nothing was changed."]
    for each in standing:
        lines += ["", f"  {each.reason}"]
        lines += (_wrapped(sentence, "    - ") for sentence in each.evidence)
        lines.append(_wrapped(each.reason.harm, "    "))
    flags = " ".join(f"--accept {each.reason}" for each in standing)
    return "\n".join([*lines, "", f"If you know that it does no harm here, add {flags}"])


def _wrapped(text: str, lead: str) -> str:
    hang = " " * len(lead)
    return textwrap.fill(
        text,
        _WIDTH,
        initial_indent=lead,
        subsequent_indent=hang,
        break_on_hyphens=False,
        break_long_words=False,
    )
