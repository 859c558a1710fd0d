"""What a Pod says about itself: its workload, its role and the view that it carries."""

import asyncio
from contextlib import nullcontext
from dataclasses import dataclass

from proxy import logs
from proxy.auth.identity import User
from proxy.config.model import Config
from proxy.config.views import (
    MAX_CARRIED_BYTES,
    VIEW_ANNOTATION,
    carried_view_name,
    parse_carried_view,
)
from proxy.filters.views import View
from proxy.kube.names import ACCOUNT_PREFIX
from proxy.kube.status import ApiError, SetupError, bad_request, unauthorized, unavailable
from proxy.kube.workloads import ROLE_ANNOTATION
from proxy.members.core.state import Pod
from proxy.members.ring.kept import Kept
from proxy.members.ring.workloads import is_observer, workload_of
from proxy.upstream.client import Client
from proxy.upstream.memo import Memo
from proxy.upstream.mirror import Object
from proxy.waiting import VITAL

_POD_NAME = "authentication.kubernetes.io/pod-name"
_POD_UID = "authentication.kubernetes.io/pod-uid"
_LOOK_AGAIN_SECONDS = 10
_READS_AT_A_TIME = 32
_LONGEST_MISTAKE = 1000


@dataclass(frozen=True, slots=True)
class Profile:
    pod: Pod
    observer: bool = False
    view_text: str | None = None
    """The annotation. It is compiled only for a request that needs it."""
    mistake: str = ""
    readable: bool = True

    @property
    def view_key(self) -> tuple[str | None, str]:
        workload = self.pod.workload.rpartition("/")[2] or self.pod.name
        return self.view_text, carried_view_name(self.pod.namespace, workload)


class Profiles:
    """A Pod is read once while it is in use, so editing its annotations changes nothing for it."""

    def __init__(self, client: Client, config: Config) -> None:
        self._client, self._config = client, config
        self._places = asyncio.Semaphore(_READS_AT_A_TIME)
        self._warned = False
        self._known = Kept[Profile](16 * 2**20)
        self._views = Kept[View | str](2**20)
        """A view, or the mistake in it."""
        self._reads = Memo[Profile](
            lifetime=lambda it: 0 if it.readable and not it.mistake else _LOOK_AGAIN_SECONDS,
            size=4096,
        )

    async def of(self, pod: Pod) -> Profile:
        profile = self._known.get(pod.uid) or await self._reads.get(
            pod.uid, lambda: self._read(pod)
        )
        if profile.mistake:
            raise _not_served(pod, profile.mistake)
        return profile

    def is_compiled(self, profile: Profile) -> bool:
        return self._views.get(profile.view_key) is not None

    def view_of(self, profile: Profile) -> View:
        text, name = profile.view_text or "", profile.view_key[1]

        limits = self._config.limits.selectors

        def compiled() -> View | str:
            try:
                return parse_carried_view(text, name, profile.pod.namespace, limits)
            except SetupError as problem:
                return str(problem)[:_LONGEST_MISTAKE]

        # Aliases can make a view of any length as large as the longest, when it is written out.
        size = 2 * MAX_CARRIED_BYTES if "&" in text else len(text)
        view = self._views.made(profile.view_key, compiled, lambda _: size)
        if isinstance(view, str):
            self._known.forget(profile.pod.uid)  # The annotation may be corrected.
            raise _not_served(profile.pod, view)
        return view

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
        if (role := metadata.annotations.get(ROLE_ANNOTATION)) not in (None, "observer"):
            return Profile(
                pod, mistake=f"{ROLE_ANNOTATION} can only be observer, not {role[:64]!r}"
            )
        text = metadata.annotations.get(VIEW_ANNOTATION)
        text = text and text[: MAX_CARRIED_BYTES + 1]  # A longer one is refused for its length.
        pod = Pod(pod.namespace, pod.name, pod.uid, workload_of(metadata))
        profile = Profile(pod, is_observer(metadata), text)
        return self._known.keep(pod.uid, profile, len(text or ""))


def _not_served(pod: Pod, mistake: str) -> ApiError:
    return bad_request(f"the Pod {pod.namespace}/{pod.name} is not served: {mistake}")


def pod_of(user: User) -> Pod | None:
    """The Pod that the caller's token is bound to."""
    extra = dict(user.extra)
    names, uids = extra.get(_POD_NAME), extra.get(_POD_UID)
    if not (names and uids and user.name.startswith(ACCOUNT_PREFIX)):
        return None
    return Pod(namespace_of(user.name), names[0], uids[0])


def namespace_of(account: str) -> str:
    return account.removeprefix(ACCOUNT_PREFIX).partition(":")[0]
