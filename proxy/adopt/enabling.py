"""The second half of `enable`, which changes the cluster, and `disable`, which takes that back."""

import asyncio
from dataclasses import replace

from kubernetes_asyncio.client import AutoscalingV2Api

from proxy.adopt import leftovers
from proxy.adopt.api import Api, title
from proxy.adopt.edits import Object, has_undo
from proxy.adopt.election import held_leases, is_running
from proxy.adopt.ownership import give_up_fields
from proxy.adopt.plan import Change, is_needed, plan
from proxy.adopt.proposal import Proposal
from proxy.adopt.rules import Rules, carried_rules
from proxy.adopt.stored import members_hold_leases
from proxy.adopt.switch import Switch
from proxy.adopt.workload import Workload, view_of
from proxy.kube.status import ApiError, SetupError


async def enable(switch: Switch, proposal: Proposal) -> None:
    api, workload, found = switch.api, switch.workload, proposal.found
    was_sharded = bool(view_of(found.manifest))
    if not (was_sharded or found.was_left_stopped or any(map(is_running, found.pods))):
        raise SetupError(f"no Pod of {workload} runs, so nothing would show that members work")
    if proposal.proxy:
        await proposal.proxy.check_ready(api)
    switch = replace(switch, gated=await _is_gated(api, workload, found.manifest, proposal.rules))
    changes = await plan(api, workload, proposal.manifests)
    _announce(switch, changes)
    begun: list[Change] = []
    try:
        for change in changes:
            begun.append(change)
            await switch.make(change)
        await give_up_fields(api, workload.stub)  # An earlier run may have been killed before this.
        await switch.until_members_work(found.pods)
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
    if live and view_of(live):
        if not (rules := carried_rules(workload, live)).leases:
            await _refuse_autoscaler(api, workload)
        switch = replace(switch, gated=await _is_gated(api, workload, live, rules))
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


async def _is_gated(api: Api, workload: Workload, manifest: Object, rules: Rules) -> bool:
    """A Lease in the view may be a guess, so only a Lease that a Pod holds counts."""
    pods = await workload.pods(api, manifest)
    if held := rules.leases and await held_leases(api, workload, pods):
        return all(map(rules.lists, held))
    return bool(view_of(manifest)) and await members_hold_leases(api, workload)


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
    """Restore the workload first, and remove its rights last, even if its Pods do not come up."""
    api, workload, not_ready = switch.api, switch.workload, None
    own = [each for each in changes if each.concerns(workload)]
    services = [each for each in changes if each.subject["kind"] == "Service"]
    for change in own:
        await switch.make(change)
    live = await api.read(workload.stub)
    if unsharded := not (live and view_of(live)):
        await switch.clean_up_after_members()
    for change in services:
        await switch.make(change)
    try:
        if own:  # Observers from release 0.3.0 answer webhooks until these Pods can.
            await switch.until_ready()
    except SetupError as problem:
        not_ready = SetupError(f"{workload} is as it was, but its Pods are not ready: {problem}")
    for change in changes:
        if change not in own + services:
            await switch.make(change)
    if unsharded:
        await leftovers.remove_revisions(api, workload)
    if not_ready:
        raise not_ready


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
