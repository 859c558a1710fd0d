"""What a Pod says about itself: its workload, its role and the view that it carries."""

import asyncio
import math
from contextlib import nullcontext
from dataclasses import dataclass

from proxy import logs
from proxy.auth.identity import User
from proxy.config.views import VIEW_ANNOTATION, carried_view_name, parse_carried_view
from proxy.filters.views import View
from proxy.kube.status import ApiError, SetupError, bad_request, unauthorized, unavailable
from proxy.kube.workloads import ROLE_ANNOTATION
from proxy.members.core.state import Pod
from proxy.members.ring.workloads import is_observer, workload_of
from proxy.upstream.client import Client
from proxy.upstream.memo import Memo
from proxy.upstream.mirror import Metadata, Object
from proxy.waiting import VITAL

ACCOUNT_PREFIX = "system:serviceaccount:"

_POD_NAME = "authentication.kubernetes.io/pod-name"
_POD_UID = "authentication.kubernetes.io/pod-uid"
_LOOK_AGAIN_SECONDS = 10
_READS_AT_A_TIME = 32


@dataclass(frozen=True, slots=True)
class Profile:
    pod: Pod
    observer: bool = False
    view: View | None = None
    mistake: str = ""
    readable: bool = True


class Profiles:
    """A Pod is read once. Editing its annotations changes nothing for a process that runs."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._places = asyncio.Semaphore(_READS_AT_A_TIME)
        self._warned = False
        self._known = Memo[Profile](
            lifetime=lambda it: math.inf if it.readable and not it.mistake else _LOOK_AGAIN_SECONDS,
            size=65536,
        )

    async def of(self, pod: Pod) -> Profile:
        profile = self._known.peek(pod.uid) or await self._known.get(
            pod.uid, lambda: self._read(pod)
        )
        if profile.mistake:
            raise bad_request(profile.mistake)
        return profile

    async def _read(self, pod: Pod) -> Profile:
        try:
            async with nullcontext() if VITAL.get() else self._places:
                path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"
                metadata = (await self._client.fetch(path, Object)).metadata
        except ApiError as error:
            if error.code == 404:
                raise unauthorized() from None
            if error.code != 403:
                raise unavailable(f"shardwatch cannot read the Pod {pod.name}") from error
            if not self._warned:
                self._warned = True
                logs.warning("the proxy may not get Pods, so it cannot see their views and roles")
            return Profile(pod, readable=False)
        if metadata.uid != pod.uid:
            raise unauthorized()
        try:
            return _profile(metadata)
        except SetupError as problem:
            return Profile(
                pod, mistake=f"the Pod {pod.namespace}/{pod.name} is not served: {problem}"
            )


def _profile(metadata: Metadata) -> Profile:
    workload, view = workload_of(metadata), None
    if (role := metadata.annotations.get(ROLE_ANNOTATION)) not in (None, "observer"):
        raise SetupError(f"{ROLE_ANNOTATION} can only be observer, not {role[:64]!r}")
    if (text := metadata.annotations.get(VIEW_ANNOTATION)) is not None:
        name = carried_view_name(metadata.namespace, workload.rpartition("/")[2] or metadata.name)
        view = parse_carried_view(text, name, metadata.namespace)
    pod = Pod(metadata.namespace, metadata.name, metadata.uid, workload)
    return Profile(pod, is_observer(metadata), view)


def pod_of(user: User) -> Pod | None:
    """The Pod that the caller's token is bound to."""
    extra = dict(user.extra)
    names, uids = extra.get(_POD_NAME), extra.get(_POD_UID)
    if not (names and uids and user.name.startswith(ACCOUNT_PREFIX)):
        return None
    return Pod(namespace_of(user.name), names[0], uids[0])


def namespace_of(account: str) -> str:
    return account.removeprefix(ACCOUNT_PREFIX).partition(":")[0]
