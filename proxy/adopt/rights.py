"""What RBAC lets a ServiceAccount do."""

from collections.abc import Iterable
from dataclasses import dataclass

from kubernetes_asyncio.client import V1ClusterRoleBinding, V1PolicyRule, V1RoleBinding

from proxy.adopt.api import Api

WRITES = ("create", "update", "patch", "delete")
UPDATES = ("update", "patch")


@dataclass(frozen=True, slots=True)
class Grant:
    role: str
    rule: V1PolicyRule
    everywhere: bool
    """If not, the rule holds only in the account's own namespace."""

    def allows(self, verbs: Iterable[str], group: str, resource: str) -> bool:
        rule, subresource = self.rule, resource.partition("/")[2]
        return bool(
            {"*", *verbs} & {*rule.verbs}
            and {"*", group} & {*(rule.api_groups or ())}
            and {"*", resource, f"*/{subresource}"} & {*(rule.resources or ())}
        )


@dataclass(frozen=True, slots=True)
class Rights:
    grants: list[Grant]

    def everywhere(self, verbs: Iterable[str], group: str, resource: str) -> str:
        """Name a role that allows one of these verbs in all namespaces, if there is one."""
        wide = (each for each in self.grants if each.everywhere and not each.rule.resource_names)
        return next((each.role for each in wide if each.allows(verbs, group, resource)), "")

    def names_everywhere(self, verbs: Iterable[str], group: str, resource: str) -> bool:
        """Like `everywhere`, but a `*` in place of the resource does not count."""
        naming = [each for each in self.grants if resource in (each.rule.resources or ())]
        return bool(Rights(naming).everywhere(verbs, group, resource))

    def in_own_namespace(self, verbs: Iterable[str], group: str, resource: str) -> bool:
        """Whether one of these verbs is allowed there, even if only for some names."""
        return any(each.allows(verbs, group, resource) for each in self.grants)


async def read_rights(api: Api, namespace: str, account: str) -> Rights:
    subjects = {
        ("ServiceAccount", account),
        ("User", f"system:serviceaccount:{namespace}:{account}"),
        ("Group", f"system:serviceaccounts:{namespace}"),
        ("Group", "system:serviceaccounts"),
        ("Group", "system:authenticated"),
    }
    rules = {
        f"{kind} {role.metadata.name}": role.rules or []
        for kind, listed in (
            ("ClusterRole", await api.rbac.list_cluster_role()),
            ("Role", await api.rbac.list_namespaced_role(namespace)),
        )
        for role in listed.items
    }
    bindings: list[V1ClusterRoleBinding | V1RoleBinding] = [
        *(await api.rbac.list_cluster_role_binding()).items,
        *(await api.rbac.list_namespaced_role_binding(namespace)).items,
    ]
    grants = []
    for binding in bindings:
        if any(
            (each.kind, each.name) in subjects
            and (each.kind != "ServiceAccount" or (each.namespace or namespace) == namespace)
            for each in binding.subjects or ()
        ):
            role = f"{binding.role_ref.kind} {binding.role_ref.name}"
            everywhere = not binding.metadata.namespace
            grants += [Grant(role, rule, everywhere) for rule in rules.get(role, ())]
    return Rights(grants)
