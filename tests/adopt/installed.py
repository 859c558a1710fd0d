"""A stand-in operator in the test cluster: its manifests, its Pods, and the commands on it.

`Installed` applies what a real operator's manifests hold: a CRD, RBAC and a workload. Kubernetes'
own controllers make its Pods, and each Pod runs one of the programs in shapes.py as a coroutine.
It records who worked on what, so that a test can tell whether two Pods ever shared an object.
"""

import asyncio
import itertools
import json
from contextlib import contextmanager
from functools import partial

from yarl import URL

from proxy.adopt.api import VERSIONS, connect
from proxy.adopt.edits import for_git
from proxy.adopt.enabling import disable, enable
from proxy.adopt.proposal import Wishes, propose
from proxy.adopt.switch import Switch
from proxy.adopt.workload import Workload
from proxy.kube.status import ApiError
from proxy.sandbox.api import Api, in_parallel
from proxy.upstream.credentials import Credentials
from proxy.upstream.kubeconfig import find_context
from tests.adopt.operator import key
from tests.support import objects
from tests.support.commands import SHARDWATCH, run
from tests.support.waiting import PATIENCE, eventually

TENANTS = [f"tenant-{number}" for number in range(9)]
LABELS = {"app": "operator"}
WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"

_SHUTDOWN_SECONDS = 0.3
"""A program works on for so long after SIGTERM."""
_ADDRESSES = itertools.cycle(f"192.0.2.{number}" for number in range(1, 255))
"""EndpointSlices need some. Nothing connects to them."""


class Installed:
    def __init__(self, cluster, direct, namespace, program, replica):
        self.cluster, self.direct, self.namespace = cluster, direct, namespace
        self.program, self.replica = program, replica
        self.group = f"{namespace}.example.com"
        self.webhooks_path = f"{WEBHOOKS}/{namespace}"
        self.programs = {}
        """Those that run, by their Pod's name."""
        self.may_stop = asyncio.Event()
        self.may_stop.set()
        self.workers = {}
        """The Pod that finished each Thing."""
        self.overlaps = set()
        """Pairs of Pods that worked on one Thing at one time."""
        self.refusals = []
        self.said = []

    async def run_container(self, running):
        pod, name = running.manifest, running.name
        await self.here("/api/v1", "pods").set_status(name, podIP=next(_ADDRESSES))
        async with Api(*self._in_cluster(pod), running.token) as api:
            program = self.programs[name] = self.program(self, pod, api)
            process = asyncio.create_task(program.main())
            try:
                await asyncio.shield(process)
            except asyncio.CancelledError:
                await asyncio.sleep(_SHUTDOWN_SECONDS)
                await self.may_stop.wait()
                raise
            finally:
                del self.programs[name]
                process.cancel()
                await asyncio.wait([process])

    def _in_cluster(self, pod):
        """The server and the CA that a client library finds."""
        [container] = pod["spec"]["containers"]
        variables = {each["name"]: each["value"] for each in container.get("env", ())}
        if not (host := variables.get("KUBERNETES_SERVICE_HOST")):
            return self.cluster.url, self.cluster.ca_file
        ca_file = self.cluster.directory / f"{pod['metadata']['uid']}.crt"
        ca_file.write_text(pod["metadata"]["annotations"]["shardwatch/certificate-authority"])
        return f"https://{host}:{variables['KUBERNETES_SERVICE_PORT']}", ca_file

    async def apply(self, *, kind="Deployment", rules=(), properties=None, pod=None, vouched=True):
        """With `vouched`, its author says that it can be divided by namespace."""
        self.workload = Workload(kind, self.namespace, "operator")
        self.workloads = objects.workloads(
            self.direct, f"{kind.lower()}s", self.namespace, "operator"
        )
        self.things = await self.define("Thing", properties=properties)
        user, _ = await objects.service_account(self.direct, self.namespace, "operator")
        own = (["list", "watch"], "{group}", "things"), (["patch"], "{group}", "things/status")
        await self.grant(user, *own, *self.program.rules, *rules)
        if self.program.leases:
            electing = ["get", "create", "update"], "coordination.k8s.io", "leases"
            await self.grant(user, electing, namespace=self.namespace)
        await self.program.set_up(self)
        spec = {"serviceAccountName": "operator", "containers": objects.CONTAINERS} | (pod or {})
        self.template = {"metadata": {"labels": LABELS}, "spec": spec}
        annotations = {"shardwatch.io/shardable": "by-namespace"} if vouched else {}
        await self.workloads.create(
            "operator",
            metadata={"annotations": annotations},
            spec={"template": self.template, "replicas": 1},
        )
        if self.replica:
            await self.until_working(1)

    def here(self, root, plural):
        return objects.Collection(self.direct, root, plural, self.namespace)

    async def grant(self, user, *rules, **options):
        written = [
            (verbs, [resource], {"apiGroups": [group.format(group=self.group)]})
            for verbs, group, resource in rules
        ]
        await objects.grant(self.direct, user, *written, **options)

    async def define(self, kind, **options):
        definition = objects.definition(kind, self.group, **options)
        definition["spec"]["versions"][0]["subresources"] = {"status": {}}
        await self.direct.create(objects.CRDS, definition)
        return await objects.define(self.direct, kind, self.group, "")

    async def add_service(self, name, *ports, selector=LABELS):
        spec = {"selector": selector, "ports": ports}
        await self.here("/api/v1", "services").create(name, spec=spec)

    async def add_webhook(self, service, resource, group="", **settings):
        """It selects no object, so the API server never calls it."""
        rule = {"operations": ["CREATE"], "apiGroups": [group], "apiVersions": ["v1"]}
        webhook = {
            "name": self.group,
            "clientConfig": {"service": {"namespace": self.namespace, "name": service}},
            "rules": [rule | {"resources": [resource]}],
            "objectSelector": {"matchLabels": {"never": "set"}},
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        named = {"metadata": {"name": self.namespace}}
        await self.direct.create(WEBHOOKS, named | {"webhooks": [webhook | settings]})

    async def behind(self, service):
        """The programs that a request to a Service may reach."""
        slices = await self.here("/apis/discovery.k8s.io/v1", "endpointslices").items(
            labelSelector=f"kubernetes.io/service-name={service}"
        )
        endpoints = [each for part in slices for each in part["endpoints"] or ()]
        ready = {each["targetRef"]["name"] for each in endpoints if each["conditions"]["ready"]}
        return [each for name, each in self.programs.items() if name in ready]

    @property
    def working(self):
        return [each for each in self.programs.values() if each.works]

    def note_work(self, program):
        for other in self.working:
            if other is not program and other.things.keys() & program.things.keys():
                self.overlaps.add(frozenset((program.name, other.name)))

    @contextmanager
    def noting_refusals(self):
        try:
            yield
        except ApiError as error:
            self.refusals.append(error.code)

    async def until_working(self, count):
        await eventually(lambda: len(self.working), equals=count)

    async def scale(self, replicas):
        await self.workloads.patch("operator", spec={"replicas": replicas})

    async def give_work(self, name):
        await in_parallel(lambda tenant: self.program.give_work(self, tenant, name), TENANTS)

    async def finish_work(self, name):
        """Return the Pods that did it."""
        await self.give_work(name)
        await eventually(lambda: {(tenant, name) for tenant in TENANTS} <= self.workers.keys())
        await self.program.after_work(self, name)
        return {self.workers[tenant, name] for tenant in TENANTS}

    async def outcome(self, name):
        return await in_parallel(lambda tenant: self.program.outcome(self, tenant, name), TENANTS)

    async def manifest(self):
        return await self.direct.get(f"{self.workloads.path}/operator")

    async def snapshot(self):
        """Everything that the commands might make or edit for it, less what Kubernetes keeps."""

        async def find(kind):
            root = "/api/v1" if kind == "Service" else f"/apis/{VERSIONS[kind]}"
            found = (await self.direct.get(f"{root}/{kind.lower()}s"))["items"]
            ours = [each for each in found if self.namespace in json.dumps(each["metadata"])]
            if kind == "Lease":  # Each is renewed all the time.
                return {key(each): set(each["metadata"].get("annotations", ())) for each in ours}
            return {key(each): for_git(each | {"kind": kind}) for each in ours}

        kinds = VERSIONS.keys() - {"CustomResourceDefinition", "ReplicaSet", "ControllerRevision"}
        return dict(zip(kinds, await in_parallel(find, kinds), strict=True))

    def command(self, name, *flags):
        target = f"{self.workload.kind.lower()}/operator", f"--namespace={self.namespace}"
        server = [f"--server={self.replica.url}"] if self.replica and name == "enable" else []
        kubeconfig = f"--kubeconfig={self.cluster.kubeconfig()}"
        return *SHARDWATCH, name, *target, kubeconfig, *server, *flags

    async def run(self, name, *flags):
        return await run(*self.command(name, *flags))

    # The same as the commands, without the second that Python takes to start.

    async def propose(self, **wishes):
        async with self.connect() as api:
            return await self._propose(api, dry_run=True, **wishes)

    async def enable(self, patience=PATIENCE, **wishes):
        async with self.connect() as api:
            proposal = await self._propose(api, dry_run=False, **wishes)
            await enable(Switch(api, self.workload, patience, self.said.append), proposal)

    async def disable(self, patience=PATIENCE):
        async with self.connect() as api:
            await disable(Switch(api, self.workload, patience, self.said.append))

    def connect(self):
        return connect(Credentials(partial(find_context, self.cluster.kubeconfig()), None))

    async def _propose(self, api, **wishes):
        server = self.replica and URL(self.replica.url)
        defaults = {"accepted": (), "view": None, "server": server, "authorities": ""}
        return await propose(api, self.workload, Wishes(**defaults | wishes), self.said.append)
