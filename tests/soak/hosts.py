"""The two ways to run a team. The proxy evicts Pods, and refuses the others their Lease."""

import asyncio
from contextlib import asynccontextmanager, suppress

import orjson

from proxy.config.views import VIEW_ANNOTATION
from proxy.kube.status import ApiError
from proxy.sandbox.kubelet import Kubelet
from tests.soak.member import Member
from tests.soak.team import FEWEST, Team
from tests.support import objects
from tests.support.waiting import LEISURELY, eventually


class Deployment(Team):
    def __init__(self, *arguments, carries_view=False, **options):
        super().__init__(*arguments, **options)
        self._carries_view = carries_view
        self._deployments = f"/apis/apps/v1/namespaces/{self.name}/deployments"
        self._pods = f"/api/v1/namespaces/{self.name}/pods"

    def prepare(self):
        filed = super().prepare()
        return {} if self._carries_view else filed

    @asynccontextmanager
    async def at_work(self):
        api = self.rig.direct
        if (await api.ask(f"{self._deployments}/members")).status == 404:
            await api.create(self._deployments, self._manifest())
        async with Kubelet(api, self.name, self._run) as self._kubelet:
            await self.scale(FEWEST)
            yield
            await self.scale(0)
            await eventually(self._list_pods, equals=[], pause=LEISURELY)

    async def scale(self, size):
        self.size = size
        await self._change({"replicas": size})

    async def roll_out(self):
        await self._change(
            {"template": {"metadata": {"labels": {"build": f"{next(self.numbers)}"}}}}
        )

    async def lose(self, member, *, noticed_after):
        """In the end the Pod is deleted by force, as when its Node is removed."""
        [pod] = (each for each in self._kubelet.pods.values() if each.name == member.name)
        self._kubelet.lose(pod)
        await asyncio.sleep(noticed_after)
        with suppress(ApiError):
            await self.rig.direct.delete(f"{self._pods}/{pod.name}")

    async def _run(self, pod):
        await Member(self, pod.name, pod.token).run()

    async def _list_pods(self):
        return (await self.rig.direct.ask(self._pods)).names

    async def _change(self, spec):
        await self.rig.direct.patch(f"{self._deployments}/members", {"spec": spec})

    def _manifest(self):
        labels = {"app": self.name}
        view = {VIEW_ANNOTATION: orjson.dumps(self.view()).decode()} if self._carries_view else {}
        template = {
            "metadata": {"labels": labels, "annotations": view},
            "spec": {"serviceAccountName": "controller", "containers": objects.CONTAINERS},
        }
        spec = {"replicas": 0, "selector": {"matchLabels": labels}, "template": template}
        return {"metadata": {"name": "members"}, "spec": spec}


class Named(Team):
    """Processes outside the cluster, each of which is started again a second after it exits."""

    @asynccontextmanager
    async def at_work(self):
        self._tasks = {}
        async with asyncio.TaskGroup() as self._group:
            await self.scale(FEWEST)
            yield
            await self.scale(0)

    async def scale(self, size):
        self.size = size
        while len(self._tasks) > size:
            self._tasks.pop(next(iter(self._tasks))).cancel()
        while len(self._tasks) < size:
            name = f"{self.name}-{next(self.numbers)}"
            self._tasks[name] = self._group.create_task(self._keep_running(name))

    async def roll_out(self):
        await self.scale(2 * (size := self.size))
        await self.scale(size)

    async def lose(self, member, *, noticed_after):
        self._tasks.pop(member.name).cancel()
        await asyncio.sleep(noticed_after)
        await self.scale(self.size)

    async def _keep_running(self, name):
        while True:
            await Member(self, name, self.token, f"/views/{self.name}/members/{name}").run()
            await asyncio.sleep(1)
