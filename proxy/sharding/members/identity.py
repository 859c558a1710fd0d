"""Which view a request is for, and which member sends it."""

from dataclasses import replace

from proxy.auth.identity import User
from proxy.filters.views import SELF, View, Viewpoint, shortened
from proxy.kube.status import bad_request, forbidden, unauthorized
from proxy.sharding.members.rules.stored import Pod

_ACCOUNT = "system:serviceaccount:"
_POD_NAME = "authentication.kubernetes.io/pod-name"
_POD_UID = "authentication.kubernetes.io/pod-uid"
_LONGEST_NAME = 253


def pod_of(user: User | None) -> Pod | None:
    """The Pod that the caller's token is bound to."""
    if not (user and user.name.startswith(_ACCOUNT)):
        return None
    extra = dict(user.extra)
    names, uids = extra.get(_POD_NAME), extra.get(_POD_UID)
    return Pod(_namespace_of(user.name), names[0], uids[0]) if names and uids else None


def default_viewpoint(view: View) -> Viewpoint:
    """What a view's users get when their path has no prefix."""
    return Viewpoint(view, member=SELF if view.sharded else "")


def named_member(viewpoint: Viewpoint, user: User | None) -> Viewpoint:
    """Check that the caller may be a member, and replace `self` by its name."""
    view = viewpoint.view
    if not user:
        if view.users or viewpoint.member == SELF:
            raise unauthorized()
        return viewpoint
    if not view.admits(user.name):
        raise forbidden(f'User "{user.name}" is not among the users of the view {view.name}')
    if viewpoint.member != SELF:
        return viewpoint
    if not (pod := pod_of(user)):
        raise bad_request(
            f'the credentials of User "{user.name}" are bound to no Pod, so it cannot be the '
            f"member {SELF}; give it a name, with the path /views/{view.name}/members/NAME"
        )
    # Pods of one name in two namespaces are two members.
    name = pod.name if pod.namespace == _home(view) else f"{pod.name}.{pod.namespace}"
    return replace(viewpoint, member=shortened(name, _LONGEST_NAME))


def _home(view: View) -> str:
    """The namespace whose Pods go by their bare names."""
    accounts = [_namespace_of(name) for name in view.users if name.startswith(_ACCOUNT)]
    return next(iter([*accounts, *sorted(namespace for namespace, _ in view.leases)]), "")


def _namespace_of(account: str) -> str:
    return account.removeprefix(_ACCOUNT).partition(":")[0]
