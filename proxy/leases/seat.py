"""A seat is one fixed shard or one member. Each seat elects its own leader, on its own Leases."""

from dataclasses import dataclass

from proxy.filters.shard import Shard
from proxy.filters.views import MAX_NAME, View, shortened
from proxy.kube.status import bad_request
from proxy.leases.gate import HOLDER_PREFIX, Holder

VIEW_LABEL = "shardwatch.io/view"
SHARD_LABEL = "shardwatch.io/shard"
SHARD_COUNT_LABEL = "shardwatch.io/shard-count"
MEMBER_LABEL = "shardwatch.io/member"
"""Shortened where the name is too long for a label."""
MEMBER_ANNOTATION = "shardwatch.io/member"
"""The member's whole name."""

_MAX_LABEL = 63


@dataclass(frozen=True, slots=True)
class Seat:
    view: View
    shard: Shard | None = None
    member: str = ""

    @property
    def name(self) -> str:
        return self.member or str(self.shard)

    @property
    def holder(self) -> Holder:
        """Who holds the gate for this seat. Members stay one set when their view is edited."""
        if not self.shard:
            return Holder(f"{HOLDER_PREFIX}{self.view.name}/members")
        identity = f"{HOLDER_PREFIX}{self.view.name}/of-{self.shard.count}"
        return Holder(identity, self.view.ownership_digest)

    @property
    def labels(self) -> dict[str, str]:
        if not self.shard:
            return {VIEW_LABEL: self.view.name, MEMBER_LABEL: shortened(self.member, _MAX_LABEL)}
        count = str(self.shard.count)
        return {VIEW_LABEL: self.view.name, SHARD_LABEL: self.name, SHARD_COUNT_LABEL: count}

    @property
    def annotations(self) -> dict[str, str]:
        return {MEMBER_ANNOTATION: self.member} if self.member else {}

    def elects_in(self, namespace: str) -> bool:
        return any(where == namespace for where, _ in self.view.leases)

    def copy_name(self, original: str) -> str:
        return shortened(f"{original}-{self.name}", MAX_NAME)

    def original_of(self, namespace: str, name: str) -> str | None:
        """Which of the view's Leases a client means, by that Lease's name or by its copy's."""
        view = self.view
        for where, listed in view.leases:
            if (
                where == namespace
                and "*" not in listed
                and name in (listed, self.copy_name(listed))
            ):
                return listed
        for original in (name.removesuffix(f"-{self.name}"), name):
            if view.lists_lease(namespace, original):
                if self.copy_name(original) != f"{original}-{self.name}":
                    # A pattern could not tell a shortened name from a Lease of its own.
                    raise bad_request(
                        f"the Lease {original!r} has no room for the suffix -{self.name}; list it "
                        f"by its whole name in the `leases` of the view {view.name}"
                    )
                return original
        return None
