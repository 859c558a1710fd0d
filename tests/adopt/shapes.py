"""Nine ways in which real operators are built, each as small as it can be."""

import asyncio
import base64
from contextlib import suppress

from proxy.kube.status import ApiError
from tests.adopt.operator import Operator, key
from tests.support import objects

READ = ["list", "watch"]
CONFIG_MAPS = objects.config_maps(None, "")


async def children(installed, tenant, name):
    selector = f"{installed.group}/owner in ({name},gone-{name})"
    found = await objects.config_maps(installed.direct, tenant).names(labelSelector=selector)
    return [each.removeprefix(f"{installed.namespace}-").replace(name, "NAME") for each in found]


async def make_child(maps, installed, owner):
    await maps.create(f"{installed.namespace}-{owner}", {f"{installed.group}/owner": owner})


class CleansUp(Operator):
    """An owner and its children. A child whose owner it cannot find is deleted."""

    rules = (([*READ, "create", "delete"], "", "configmaps"),)
    watches = ("/api/v1/configmaps",)

    @classmethod
    async def give_work(cls, installed, tenant, name):
        await make_child(objects.config_maps(installed.direct, tenant), installed, f"gone-{name}")
        await super().give_work(installed, tenant, name)

    @classmethod
    async def outcome(cls, installed, tenant, name):
        return await children(installed, tenant, name)

    async def reconcile(self, thing):
        namespace, name = key(thing)
        try:
            await make_child(self.at(CONFIG_MAPS, namespace), self.installed, name)
        except ApiError as error:
            if error.code != 409:
                raise
        return {}

    async def after_each_pass(self):
        for (namespace, name), child in list(self.caches["configmaps"].items()):
            owner = child["metadata"].get("labels", {}).get(f"{self.installed.group}/owner")
            if owner and (namespace, owner) not in self.things:
                await self.at(CONFIG_MAPS, namespace).delete(name)


class ReadsSettings(Operator):
    """It finds a ConfigMap, a Secret and Endpoints of its own namespace in its caches."""

    plurals = ("configmaps", "secrets", "endpoints")
    rules = tuple((READ, "", plural) for plural in plurals)
    watches = tuple(f"/api/v1/{plural}" for plural in plurals)

    @classmethod
    async def set_up(cls, installed):
        for plural in cls.plurals:
            await installed.here("/api/v1", plural).create("settings")

    async def reconcile(self, thing):
        return {plural: (self.home, "settings") in self.caches[plural] for plural in self.plurals}


class Judges(Operator):
    """Its webhook protects each namespace that holds a Thing, and allows what it cannot find."""

    @classmethod
    async def set_up(cls, installed):
        await installed.add_service("webhook", {"port": 443, "targetPort": 9443})
        await installed.add_webhook("webhook", "pods")

    @classmethod
    async def outcome(cls, installed, tenant, name):
        return {each.allows_deleting(tenant, name) for each in await installed.behind("webhook")}

    def allows_deleting(self, namespace, name):
        return (namespace, name) not in self.things


class Counts(Operator):
    """A cluster-scoped Tally counts the Things of all namespaces."""

    rules = ((READ, "{group}", "tallys"), (["patch"], "{group}", "tallys/status"))
    counted = None

    @classmethod
    async def set_up(cls, installed):
        await (await installed.define("Tally", scope="Cluster")).create("all")

    @classmethod
    async def outcome(cls, installed, tenant, name):
        tally = await installed.direct.get(f"/apis/{installed.group}/v1/tallys/all")
        everything = await installed.direct.get(installed.things.everywhere)
        return tally.get("status", {}).get("count") == len(everything["items"])

    async def after_each_pass(self):
        if (count := len(self.things)) != self.counted:
            path = f"/apis/{self.installed.group}/v1/tallys/all/status"
            await self.api.patch(path, {"status": {"count": count}})
            self.counted = count


class Scales(Operator):
    """It scales the Deployment that a Thing names, and once writes a webhook's CA bundle."""

    rules = (
        ([*READ, "patch"], "apps", "deployments"),
        (["patch"], "admissionregistration.k8s.io", "validatingwebhookconfigurations"),
    )
    watches = ("/apis/apps/v1/deployments",)
    wrote_bundle = False

    @classmethod
    async def set_up(cls, installed):
        await installed.add_webhook("another-workload", "configmaps")

    @classmethod
    async def give_work(cls, installed, tenant, name):
        target = f"{installed.namespace}-{name}"
        await objects.workloads(installed.direct, "deployments", tenant).create(
            target, spec={"replicas": 0, "paused": True}
        )
        await installed.things.within(tenant).create(name, spec={"target": target})

    @classmethod
    async def outcome(cls, installed, tenant, name):
        path = f"/apis/apps/v1/namespaces/{tenant}/deployments/{installed.namespace}-{name}"
        return (await installed.direct.get(path))["spec"]["replicas"]

    async def reconcile(self, thing):
        namespace, target = key(thing)[0], thing["spec"]["target"]
        if (namespace, target) not in self.caches["deployments"]:
            raise ApiError(404, "NotFound", "it will try again")
        deployments = objects.workloads(self.api, "deployments", namespace)
        await deployments.patch(target, spec={"replicas": 2})
        return {}

    async def after_each_pass(self):
        if not self.wrote_bundle:
            bundle = base64.b64encode(self.installed.cluster.ca_file.read_bytes()).decode()
            patch = [{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": bundle}]
            reply = await self.api.open(
                self.installed.webhooks_path,
                method="PATCH",
                body=patch,
                headers={"Content-Type": "application/json-patch+json"},
            )
            assert reply.ok, await reply.text()
            self.wrote_bundle = True


class AppliesElsewhere(Operator):
    """A Thing is a root, whose objects go into the namespace that it names."""

    rules = ((["create"], "", "configmaps"),)

    @classmethod
    async def give_work(cls, installed, tenant, name):
        await installed.things.within(tenant).create(name, spec={"targetNamespace": "default"})

    async def reconcile(self, thing):
        maps = self.at(CONFIG_MAPS, thing["spec"]["targetNamespace"])
        await maps.create(objects.unique("applied"))
        return {}


class Ticks(Operator):
    """It elects no leader, and polls something outside for each Thing, so no fence can stop it."""

    leases = ()


class NeverExits(Operator):
    """Like Knative's, it has several Leases, and asks again for one that it has lost."""

    leases = ("things.00-of-02", "things.01-of-02")
    exits_when_deposed = False


class HasHook(Operator):
    """A Helm hook with its account and its labels deletes what it lists."""

    rules = ((["list", "delete"], "", "configmaps"),)

    @classmethod
    async def give_work(cls, installed, tenant, name):
        await make_child(objects.config_maps(installed.direct, tenant), installed, name)
        await super().give_work(installed, tenant, name)

    @classmethod
    async def after_work(cls, installed, name):
        template = objects.merged(installed.template, {"spec": {"restartPolicy": "Never"}})
        job = await installed.here("/apis/batch/v1", "jobs").create(
            name, spec={"template": template}
        )
        owner = {"apiVersion": "batch/v1", "kind": "Job", "controller": True, "name": name}
        owners = {"ownerReferences": [owner | {"uid": job["metadata"]["uid"]}]}
        pods = installed.here("/api/v1", "pods")
        await pods.create(f"hook-{name}", **objects.merged(template, {"metadata": owners}))

    @classmethod
    async def outcome(cls, installed, tenant, name):
        return await children(installed, tenant, name)

    async def main(self):
        if not self.name.startswith("hook-"):
            await super().main()
        selector = f"{self.installed.group}/owner"
        for each in (await self.api.get(CONFIG_MAPS.everywhere, labelSelector=selector))["items"]:
            with suppress(ApiError):
                await self.at(CONFIG_MAPS, key(each)[0]).delete(key(each)[1])
        await asyncio.Future()  # Its Pod must not hold up a command either.
