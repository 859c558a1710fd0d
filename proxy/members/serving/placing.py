"""Which view a request is for, and which member or observer sends it."""

from dataclasses import dataclass

from cachetools import FIFOCache

from proxy.auth.identity import User
from proxy.auth.reviews import CannotReview, Reviewer
from proxy.config.model import Config
from proxy.filters.views import MAX_NAME, SELF, View, Viewpoint, shortened
from proxy.kube.names import ACCOUNT_PREFIX
from proxy.kube.status import ApiError, bad_request, forbidden, unauthorized, unavailable
from proxy.members.core.state import Member, Pod
from proxy.members.core.witness import Applicant
from proxy.members.ring.definition import Defined, define, view_of
from proxy.members.ring.loop import RingLoop
from proxy.members.ring.rings import Rings
from proxy.members.serving.profiles import (
    Profile,
    Profiles,
    namespace_of,
    pod_of,
)
from proxy.reasons import Reason
from proxy.routes.access import authorize
from proxy.routes.call import Call

_NEVER_FILTERED = ("authentication.k8s.io", "authorization.k8s.io")


@dataclass(frozen=True, slots=True)
class Role:
    """A caller's part in a view that has members."""

    view: View
    applicant: Applicant | None = None
    """None for an observer."""


class Placer:
    def __init__(
        self, config: Config, reviewer: Reviewer, rings: Rings, profiles: Profiles
    ) -> None:
        self.rings = rings
        self._config, self._reviewer, self._profiles = config, reviewer, profiles
        self._placed = FIFOCache[object, tuple[Viewpoint | None, Role | None]](16384)
        """Members in the ring, and callers with no view, for one edition of the rings."""
        self._edition = 0

    def may_have_a_view(self, call: Call) -> bool:
        """If not, there is no need to know who the caller is."""
        info = call.info
        if call.viewpoint:
            return bool(call.viewpoint.member)
        if info.canonical and (not info.plural or info.group in _NEVER_FILTERED):
            return False
        return self.rings.has_users or call.caller.may_be_a_pod

    async def place(self, call: Call) -> tuple[Call, Role | None]:
        user, named = await self._user_of(call), call.viewpoint
        if self._edition != self.rings.edition:
            self._edition = self.rings.edition
            self._placed.clear()
        key = user, named and named.view.name, named and named.member
        if not (placed := self._placed.get(key)):
            edition, found = self._edition, await self._find(call, user)
            member = self._member_of(found)
            placed = _viewpoint_of(found, member), found if isinstance(found, Role) else None
            if (member or not found) and edition == self.rings.edition:
                self._placed[key] = placed
        viewpoint, role = placed
        return (call.seen_as(viewpoint) if viewpoint or named else call), role

    async def _find(self, call: Call, user: User | None) -> Role | View | None:
        """A View is for a caller whose view divides nothing, and so has no members."""
        pod = pod_of(user) if user else None
        if pod and not self.rings.records.mirror.answered:
            raise unavailable("shardwatch has yet to read which Pods are members")
        if call.viewpoint:
            return await self._by_path(call.viewpoint, user, pod)
        return await self._by_user(call, user, pod) if user else None

    def _member_of(self, found: Role | View | None) -> Member | None:
        if isinstance(found, Role) and found.applicant:
            loop = self.rings.find(found.view.name)
            return loop.ring.members.get(found.applicant.key) if loop else None
        return None

    async def _user_of(self, call: Call) -> User | None:
        """None for a caller that only the API server can name."""
        try:
            call.outcome.user = await self._reviewer.recognize(call.caller)
        except CannotReview as problem:
            if self._needs_a_name(call, problem.reason):
                # Served without its view, the caller would see what belongs to others.
                raise unavailable("shardwatch cannot tell whether this caller has a view") from None
        except ApiError as error:
            # The API server lets even unknown callers ask for some paths, such as /healthz.
            if error.code != 401 or call.viewpoint:
                raise
        return call.outcome.user

    def _needs_a_name(self, call: Call, failure: Reason) -> bool:
        if failure is Reason.UNKNOWN_TOKEN:
            return False
        if call.viewpoint:
            return bool(call.viewpoint.view.users) or call.viewpoint.member == SELF
        # A proxy that has never had the right to review tokens, as on a laptop, only forwards.
        had_the_right = self._reviewer.has_reviewed or self.rings.has_carried_views
        return self.rings.has_users or had_the_right or failure is not Reason.NO_REVIEW

    async def _by_user(self, call: Call, user: User, pod: Pod | None) -> Role | View | None:
        """The first of these that applies to the caller.

        (a) The view that its process joined under. (b) The view that its Pod carries. (c) A stored
        view that lists the user. (d) One in this replica's config file. (e) One that listed the
        user until lately, and whose members still work.
        """
        for loop, member in self.rings.by_pod.get(pod.uid, ()) if pod else ():
            role = _role_of(loop, member)
            unprefixed = role.view.carried or role.view.names(user.name)
            if unprefixed and member.name == _own_name(role.view, member.pod):
                return role
        profile = await self._profiles.of(pod) if pod else None
        if profile and profile.view_text is not None:
            if not self._profiles.is_compiled(profile):
                await authorize(call, self._reviewer)  # A Pod with no rights costs no compiling.
            if not (view := self._profiles.view_of(profile)).sharded:
                return view
            defined = define(view, self._config.pause_rules)
        elif in_force := self.rings.stored_definition(user.name, in_force=True):
            defined = in_force
        elif from_config := self._config.view_of_user(user.name):
            if not from_config.sharded:
                return from_config
            defined = define(from_config, self._config.pause_rules)
        elif retired := self.rings.stored_definition(user.name, in_force=False):
            defined = retired
        elif profile and not profile.readable:
            raise unavailable(
                "shardwatch cannot tell whether this Pod has a view, as it may not get Pods"
            )
        else:
            return None
        return self._newcomer(defined, SELF, user, profile)

    async def _by_path(self, named: Viewpoint, user: User | None, pod: Pod | None) -> Role:
        view, name = named.view, named.member
        if loop := self.rings.find(view.name):
            known = self.rings.by_pod.get(pod.uid, ()) if pod else ()
            members = [member for where, member in known if where is loop]
            for member in members if pod else filter(None, [loop.ring.members.get(name)]):
                role = _role_of(loop, member)
                meant = _own_name(role.view, pod) if name == SELF else name
                if member.name == meant and role.view.admits(user.name if user else ""):
                    return role
        if not user and (view.users or name == SELF):
            raise unauthorized()
        if user and not view.admits(user.name):
            raise forbidden(f'User "{user.name}" is not among the users of the view {view.name}')
        defined = self.rings.definition_in_force(view.name)
        defined = defined or define(view, view.pause_rules or self._config.pause_rules)
        return self._newcomer(defined, name, user, await self._profiles.of(pod) if pod else None)

    def _newcomer(
        self, defined: Defined, name: str, user: User | None, profile: Profile | None
    ) -> Role:
        view, pod = defined.view, profile.pod if profile else None
        if profile and profile.observer:
            return Role(view)
        if name == SELF and not pod:
            raise bad_request(
                f'the credentials of User "{user and user.name}" are bound to no Pod, so it cannot '
                f"be the member {SELF}; give it a name, with /views/{view.name}/members/NAME"
            )
        if not (view.leases or (pod and pod.workload)):
            raise bad_request(
                f"the view {view.name} lists no Lease to refuse, and this caller is no Pod of a "
                "workload to evict, so it could never be given another share; list its Lease "
                f"under `leases`, or use fixed shards: /views/{view.name}/shards/0-of-4"
            )
        loop = self.rings.find(view.name)
        if view.carried and pod and loop and loop.ring.workloads.keys() - {pod.workload}:
            raise forbidden(f"the view {view.name} belongs to {min(loop.ring.workloads)}")
        name = _own_name(view, pod) if name == SELF else name
        return Role(view, Applicant(name, pod, defined.digest, defined.definition))


def _viewpoint_of(found: Role | View | None, member: Member | None) -> Viewpoint | None:
    if not isinstance(found, Role):
        return Viewpoint(found) if found else None
    if not (who := found.applicant):
        return None  # An observer sees everything.
    return Viewpoint(found.view, member=who.name, ranges=member.share if member else ())


def _role_of(loop: RingLoop, member: Member) -> Role:
    definition = loop.ring.definitions[member.definition]
    return Role(
        view_of(definition), Applicant(member.name, member.pod, member.definition, definition)
    )


def _own_name(view: View, pod: Pod | None) -> str:
    """Pods of one name in two namespaces are two members."""
    if not pod:
        return ""
    accounts = [namespace_of(name) for name in view.users if name.startswith(ACCOUNT_PREFIX)]
    home = next(
        iter([*accounts, *sorted(namespace for namespace, _ in view.leases)]), pod.namespace
    )
    return shortened(pod.name if pod.namespace == home else f"{pod.name}.{pod.namespace}", MAX_NAME)
