"""Which view a request is for, and which member or observer sends it."""

from dataclasses import dataclass, field

from cachetools import FIFOCache

from proxy.auth.identity import User
from proxy.auth.reviews import CannotReview, Reviewer
from proxy.config.model import Config
from proxy.filters.views import MAX_NAME, SELF, View, Viewpoint, shortened
from proxy.kube.status import ApiError, bad_request, forbidden, unauthorized, unavailable
from proxy.members.core.state import Member, Pod
from proxy.members.core.witness import Applicant
from proxy.members.ring.definition import Defined, define, view_of
from proxy.members.ring.loop import RingLoop
from proxy.members.ring.rings import Rings
from proxy.members.serving.profiles import (
    ACCOUNT_PREFIX,
    Profile,
    Profiles,
    namespace_of,
    pod_of,
)
from proxy.reasons import Reason
from proxy.routes.call import Call


@dataclass(frozen=True, slots=True)
class Role:
    view: View
    applicant: Applicant | None = None
    """None for an observer, and for a Pod whose own view divides nothing."""


@dataclass(frozen=True, slots=True)
class _Placed:
    viewpoint: Viewpoint | None
    role: Role | None = None
    edition: int = 0
    """For a member in the ring, or a caller with no view: the rings' edition that it holds for."""


@dataclass(frozen=True, slots=True)
class Placer:
    config: Config
    reviewer: Reviewer
    rings: Rings
    profiles: Profiles
    _members: FIFOCache[object, _Placed] = field(default_factory=lambda: FIFOCache(16384))

    def may_have_a_view(self, call: Call) -> bool:
        """If not, there is no need to know who the caller is."""
        if call.viewpoint:
            return bool(call.viewpoint.member)
        return self.rings.has_users or call.caller.may_be_a_pod

    async def place(self, call: Call) -> tuple[Call, Role | None]:
        user = await self._user_of(call)
        named = call.viewpoint
        key = user, named and named.view.name, named and named.member
        if not (placed := self._members.get(key)) or placed.edition != self.rings.edition:
            placed = await self._place(named, user)
            if placed.edition:
                self._members[key] = placed
        return (call.seen_as(placed.viewpoint) if placed.viewpoint or named else call), placed.role

    async def _place(self, named: Viewpoint | None, user: User | None) -> _Placed:
        pod = pod_of(user) if user else None
        if pod and not self.rings.records.mirror.answered:
            raise unavailable("shardwatch has yet to read which Pods are members")
        edition = self.rings.edition
        found: Role | View | None = None
        if named:
            found = await self._by_path(named, user, pod)
        elif user:
            found = await self._by_user(user, pod)
        if not found and (not pod or (await self.profiles.of(pod)).readable):
            return _Placed(None, None, edition)
        if not isinstance(found, Role):
            return _Placed(Viewpoint(found) if found else None)
        if not (who := found.applicant):
            return _Placed(None if found.view.sharded else Viewpoint(found.view), found)
        loop = self.rings.find(found.view.name)
        member = loop and loop.ring.members.get(who.key)
        viewpoint = Viewpoint(found.view, member=who.name, ranges=member.share if member else ())
        return _Placed(viewpoint, found, edition if member else 0)

    async def _user_of(self, call: Call) -> User | None:
        """None for a caller that only the API server can name."""
        try:
            call.outcome.user = await self.reviewer.recognize(call.caller)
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
        # A proxy that may review no token serves no Pod's own view, and `enable` refuses it.
        return self.rings.has_users or failure is not Reason.NO_REVIEW

    async def _by_user(self, user: User, pod: Pod | None) -> Role | View | None:
        """A process keeps its view. Of the others, a Pod's own comes first, then the stored."""
        for loop, member in self.rings.by_pod.get(pod.uid, ()) if pod else ():
            role = _role_of(loop, member)
            unprefixed = role.view.carried or role.view.names(user.name)
            if unprefixed and member.name == _own_name(role.view, member.pod):
                return role
        profile = await self.profiles.of(pod) if pod else None
        if profile and profile.view:
            defined = define(profile.view, self.config.pause_rules)
        elif in_force := self.rings.stored_definition(user.name, in_force=True):
            defined = in_force
        elif filed := self.config.view_of_user(user.name):
            if not filed.sharded:
                return filed
            defined = define(filed, self.config.pause_rules)
        elif retired := self.rings.stored_definition(user.name, in_force=False):
            defined = retired  # It is held off until those members have gone.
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
        defined = defined or define(view, view.pause_rules or self.config.pause_rules)
        return self._newcomer(defined, name, user, await self.profiles.of(pod) if pod else None)

    def _newcomer(
        self, defined: Defined, name: str, user: User | None, profile: Profile | None
    ) -> Role:
        view, pod = defined.view, profile.pod if profile else None
        if not view.sharded or (profile and profile.observer):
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
