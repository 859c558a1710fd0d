"""A workload of small controllers, the proxy's replicas, and steady work in a dozen namespaces."""

import asyncio
import itertools
import json

from proxy.members.core.state import Phase, Ring
from proxy.members.ring.stored import read_ring, ring_name
from proxy.sandbox.controller import Controller, Election, Elector
from proxy.sandbox.kubelet import Kubelet
from proxy.sandbox.orders import Orders
from proxy.sandbox.rights import EVERYWHERE, MEMBER_RIGHTS, Right
from tests.operations.in_process import shardwatch_here
from tests.support import objects
from tests.support.client import Client
from tests.support.link import Link
from tests.support.waiting import LEISURELY, PATIENCE, eventually

ORDERS = 12


class SyncsFirst(Controller):
    """It fills its cache before it asks for its Lease, as controller-runtime does."""

    async def run(self):
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self.inform())]
            await self.synced.wait()
            await (elector := Elector(self.api, self._election, self.name)).acquire()
            self.cache_when_elected = dict(self.cache)
            tasks.append(group.create_task(self.work()))
            await elector.keep()
            for task in tasks:
                task.cancel()


class Stage:
    def __init__(self, cluster, direct, start_replica, stack, namespace):
        self.cluster, self.direct, self.namespace = cluster, direct, namespace
        self.user = f"system:serviceaccount:{namespace}:controller"
        self.leases = objects.leases(direct, namespace)
        self.pods = objects.pods(direct, namespace)
        self.election = Election(self.leases.path, "leader", retry_period=0.5)
        self.orders = Orders(direct, namespace, ORDERS)
        self.kubelet = Kubelet(direct, namespace, self._run_pod)
        self.service = Link()
        """It spreads connections over the replicas."""
        self.replicas, self.processes = [], []
        self.program, self.sidecars = Controller, []
        self.view_name = "v"
        self.view = {
            "resources": {
                "configmaps": {"shardBy": "namespace", "labelSelector": self.orders.selector}
            },
            "leases": [f"{namespace}/leader"],
            "users": [self.user],
        }
        self._start_replica, self._stack = start_replica, stack
        self._two_workers = set()

    async def __aenter__(self):
        _, self.token = await asyncio.to_thread(
            self.cluster.service_account, self.namespace, "controller"
        )
        rights = {
            EVERYWHERE: [Right("", "configmaps", "get list watch create update patch delete")],
            self.namespace: [Right("coordination.k8s.io", "leases", "get create update patch")],
        }
        await asyncio.to_thread(self.cluster.grant, self.user, rights)
        await self.service.__aenter__()
        return self

    async def __aexit__(self, failure, *_):
        await self.service.__aexit__()
        if not failure:
            assert (self._two_workers, self.orders.signed_twice) == (set(), [])
            assert [(each.name, each.vanished) for each in self.processes if each.vanished] == []

    def hurry(self):
        """Shorten the Lease, for a test that waits for one to be lost."""
        self.election = Election(self.leases.path, "leader", 6, 4, 0.25)
        self.view["members"] = {"delay": "1s"}

    async def start(self, replicas=1, *, work=True, **options):
        await asyncio.gather(*(self.add_replica(**options) for _ in range(replicas)))
        if work:
            await self._stack.enter_async_context(self.orders)
        await self._stack.enter_async_context(self.kubelet)
        self._stack.callback(asyncio.create_task(self._look_for_two_workers()).cancel)

    async def add_replica(self, **options):
        """Unless the file has the view, the replica gets the rights that `enable` would grant."""
        options = {"views": {"v": self.view} if self.view else {}} | options
        replica = await self._start_replica(**options)
        if not options["views"]:
            rights = {self.namespace: MEMBER_RIGHTS}
            await asyncio.to_thread(self.cluster.grant, replica.user, rights)
        self.replicas.append(replica)
        self.service.ports.append(replica.port)
        return replica

    def edit_file(self, replica, views):
        replica.config_file.write_text(str({"apiVersion": "shardwatch/v1", "views": views}))

    def client(self, token, *, prefix="", server=None):
        made = Client((server or self.service).url + prefix, self.cluster.ca_file, token)
        self._stack.push_async_exit(made)
        return made

    def named(self, name, **options):
        """A client that is in no Pod, and names itself in the path."""
        return self.client(self.token, prefix=f"/views/v/members/{name}", **options)

    def run_named(self, name, **options):
        """Start it again whenever it exits, as a service manager would."""

        api = self.named(name, **options)

        async def keep_running():
            while True:
                await self._run(api, name)

        task = asyncio.create_task(keep_running())
        self._stack.callback(task.cancel)
        return task

    async def elected(self, name, **options):
        """A named member that has asked for its Lease until it got it, and does nothing more."""
        await Elector(api := self.named(name, **options), self.election, name).acquire()
        return api

    async def deploy(self, replicas, kind="Deployment", name="operator", annotations=None):
        containers = [{"name": "main", "image": "operator:1"}, *self.sidecars]
        template = {
            "metadata": {"labels": {"app": name}, "annotations": annotations or {}},
            "spec": {"serviceAccountName": "controller", "containers": containers},
        }
        spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}}
        if kind == "Deployment":
            spec["strategy"] = {"rollingUpdate": {"maxSurge": "100%", "maxUnavailable": 0}}
        path = f"/apis/apps/v1/namespaces/{self.namespace}/{kind.lower()}s"
        await self.direct.create(
            path, {"metadata": {"name": name}, "spec": spec | {"template": template}}
        )
        self.workload = f"{path}/{name}"

    async def deploy_carrying(self, replicas, view, **options):
        self.view_name = f"{self.namespace}.operator"
        await self.deploy(replicas, annotations={"shardwatch.io/view": json.dumps(view)}, **options)

    async def scale(self, replicas):
        await self.direct.patch(self.workload, {"spec": {"replicas": replicas}})
        return await self.divided_among(replicas)

    async def roll_out(self, **annotations):
        template = {"metadata": {"annotations": annotations or {"at": objects.unique("t")}}}
        await self.direct.patch(self.workload, {"spec": {"template": template}})

    async def pod_token(self, name, annotations=None, owner=None):
        """For a Pod that the test itself speaks for."""
        self.kubelet.can_start = lambda pod: pod.name.startswith("operator-")
        owners = [owner | {"uid": objects.unique("uid"), "controller": True}] if owner else []
        metadata = {"name": name, "annotations": annotations or {}, "ownerReferences": owners}
        spec = {"serviceAccountName": "controller", "containers": objects.CONTAINERS}
        uid = (await self.direct.create(self.pods.path, {"metadata": metadata, "spec": spec}))[
            "metadata"
        ]["uid"]
        return await eventually(lambda: uid in self.kubelet.pods and self.kubelet.pods[uid].token)

    def pod(self, name):
        return next(each for each in self.kubelet.pods.values() if each.name == name)

    async def says(self, words):
        """Wait until `status` has these words about some member."""

        async def said():
            rings = (await self.status())["rings"]
            return any(words in member["step"] for ring in rings for member in ring["members"])

        await eventually(said, pause=LEISURELY)

    @property
    def proxy_leases(self):
        return objects.leases(self.direct, self.replicas[0].namespace)

    async def ring(self):
        reply = await self.direct.ask(f"{self.proxy_leases.path}/{ring_name(self.view_name)}")
        return read_ring(reply.body["metadata"]["annotations"]) if reply.status == 200 else Ring()

    async def status(self, replica=None):
        async with self.direct.session.get(
            f"{(replica or self.replicas[0]).metrics_url}/statusz"
        ) as reply:
            return await reply.json()

    async def evicted(self):
        events = (await self.direct.get(f"/api/v1/namespaces/{self.namespace}/events"))["items"]
        ended = (each for each in events if each["reason"] == "ShardRestart")
        return [each["involvedObject"]["name"] for each in ended if "evicted" in each["message"]]

    async def check(self):
        """The faults that `status --check` finds."""
        addresses = (each.metrics_url for each in self.replicas if each.process.running)
        result = await shardwatch_here("status", "--check", "--json", *addresses)
        faults = [fault["message"] for fault in json.loads(result.out)["faults"]]
        assert result.code == bool(faults)
        return faults

    async def names_a_fault(self, words):
        async def named():
            return words in " ".join(await self.check()) or None

        await eventually(named, pause=LEISURELY)

    @property
    def workers(self):
        return [each for each in self.processes if each.working]

    @property
    def restarts(self):
        return sum(pod.restarts for pod in self.kubelet.pods.values())

    async def divided_among(self, count, *, idle=0):
        """Wait until so many members work, and have signed a new change of every order."""

        async def state():
            ring = await self.ring()
            working = [each for each in ring.members.values() if each.phase is Phase.WORKING]
            as_planned = sorted(each.share for each in working) == sorted(ring.plan)
            held = sum(len(each.cache) for each in self.workers)
            return len(working), len(ring.members), as_planned, len(self.workers), held

        await eventually(state, equals=(count, count + idle, True, count, ORDERS), pause=LEISURELY)
        return await asyncio.wait_for(self.orders.next_round(), PATIENCE)

    async def _run_pod(self, pod):
        async with Client(self.service.url, self.cluster.ca_file, pod.token) as api:
            await self._run(api, pod.name)

    async def _run(self, api, name):
        self.processes.append(
            process := self.program(api, name, self.election, self.orders.selector)
        )
        await process.run()

    async def _look_for_two_workers(self):
        while True:
            for one, other in itertools.combinations(self.workers, 2):
                if one.cache.keys() & other.cache.keys():
                    self._two_workers.add((one.name, other.name))
            await asyncio.sleep(0.02)
