"""The cluster, its two replicas, the clients of both, and the tally of what has been checked."""

import asyncio
import random
import time
from collections import ChainMap, Counter, defaultdict

from proxy.sandbox.cluster import Cluster
from proxy.sandbox.kubelet import workload_controllers
from proxy.sandbox.replica import Replica
from proxy.sandbox.rights import EVERYWHERE, MEMBER_RIGHTS, Right
from tests.soak.hosts import Deployment, Named
from tests.soak.interests import VIEWS
from tests.soak.truth import Truth
from tests.soak.writers import NAMESPACES, SHARES
from tests.support import objects
from tests.support.client import Client, version
from tests.support.scripted import ScriptedServer

_HISTORIES = {"steady": "1Mi", "mortal": "32Ki"}
"""Only `mortal` is ever killed, and its short history makes many who resume on it need a replay."""
_USERS = ("informer", "intruder")
_EXAMPLES = 3


class Tally:
    def __init__(self, *, verbose):
        self.events, self.lists, self.bookmarks = Counter(), Counter(), 0
        self.faults, self.injected, self.refusals = Counter(), Counter(), Counter()
        self.member_writes, self.member_events, self.changes_of_writer = Counter(), 0, 0
        self.failures = Counter()
        self._verbose = verbose
        self._recent = []

    def say(self, text):
        print(f"{time.strftime('%H:%M:%S', time.gmtime())} {text}", flush=True)

    def note(self, fault):
        self._recent = [*self._recent[-3:], fault]
        self.trace(fault)

    def trace(self, text):
        if self._verbose:
            self.say(text)

    def fail(self, kind, details):
        self.failures[kind] += 1
        if self.failures[kind] <= _EXAMPLES or self._verbose:
            self.say(f"FAILED, {kind}: {details} (last faults: {', '.join(self._recent)})")


class Rig:
    def __init__(self, directory, *, seed, write_rate, tally):
        self.cluster = Cluster(directory, users=dict.fromkeys(_USERS, ()))
        self.seed, self.write_rate, self.tally = seed, write_rate, tally
        self.stormy = False
        """Whether faults are being dealt, and informers relist and rewind on a whim."""
        self.acknowledged = {}
        """For each resource, the RV of the newest write that has been answered."""
        self.reading = defaultdict(asyncio.Event)
        """The informers of a resource stop reading while its event is clear."""
        self.truths, self.replicas, self.ways = {}, {}, []
        self.readers, self.writers, self.intruders = {}, [], []
        self.teams = [
            Deployment(self, "electing", ["pods", "secrets"], carries_view=True),
            Deployment(self, "leaderless", ["widgets"], elects=False),
            Named(self, "named", ["podtemplates"]),
        ]

    def chance(self, purpose):
        """Each actor has its own sequence, so that its choices do not depend on another's pace."""
        return random.Random(f"{self.seed} {purpose}")

    def client(self, server, user):
        return Client(server.url, self.cluster.ca_file, self.cluster.tokens[user])

    async def start(self, stack):
        stack.enter_context(self.cluster)
        self.direct = await stack.enter_async_context(self.client(self.cluster, "admin"))
        await self._populate()
        self.cluster.grant("informer", {EVERYWHERE: [Right("*", "*", "list watch")]})
        views = dict(ChainMap(VIEWS, *(team.prepare() for team in self.teams)))
        (controllers := workload_controllers(self.cluster)).start()
        stack.callback(controllers.kill)
        for name, history in _HISTORIES.items():
            way = await stack.enter_async_context(ScriptedServer(self.cluster, remember=0))
            config = {
                "apiVersion": "shardwatch/v1",
                "views": views,
                "cache": {"bookmarkInterval": "1s", "idleTimeout": "10m", "verifyInterval": "15s"},
                "limits": {"historyBytes": history},
            }
            flags = "--protobuf", "--shutdown-grace=1s"
            replica = stack.push(Replica(self.cluster, *flags, config=str(config), server=way.url))
            self.cluster.grant(replica.user, {team.name: MEMBER_RIGHTS for team in self.teams})
            await asyncio.to_thread(replica.process.start)
            self.replicas[name] = replica
            self.ways.append(way)

    async def connect(self, stack):
        """Make the replicas' clients. Their connections close with the stack."""

        async def clients(user):
            made = (self.client(replica, user) for replica in self.replicas.values())
            return [await stack.enter_async_context(client) for client in made]

        self.readers = dict(zip(self.replicas, await clients("informer"), strict=True))
        self.writers, self.intruders = await clients("admin"), await clients("intruder")

    async def _populate(self):
        for namespace in NAMESPACES:
            await self.direct.create_namespace(namespace)
        home, template = NAMESPACES[0], {"template": {"spec": {"containers": objects.CONTAINERS}}}
        collections = [
            objects.pods(self.direct, home),
            await objects.widgets(self.direct, home),
            objects.secrets_in(self.direct, home),
            objects.Collection(self.direct, "/api/v1", "podtemplates", home, template),
        ]
        assert [each.plural for each in collections] == list(SHARES)
        for collection in collections:
            self.truths[collection.plural] = truth = Truth(collection)
            await truth.load()
            self.acknowledged[collection.plural] = version(await collection.create("first"))
            self.reading[collection.plural].set()
