"""Putting the proxy's parts together."""

from contextlib import AsyncExitStack
from dataclasses import dataclass

from proxy.auth.reviews import Reviewer
from proxy.feeds.pool import Pool
from proxy.leases.copies import Leases
from proxy.leases.gates import Gates
from proxy.members.ring.census import Census
from proxy.members.ring.rings import Rings
from proxy.members.serving.elections import Elections
from proxy.members.serving.fence import Fence
from proxy.members.serving.locating import Locator
from proxy.members.serving.placing import Placer
from proxy.members.serving.profiles import Profiles
from proxy.members.serving.reads import MemberReads
from proxy.members.serving.requests import MemberRequests
from proxy.observe.health import Health
from proxy.observe.observer import Observer
from proxy.observe.usage import Usage
from proxy.routes.forward import Forwarder
from proxy.routes.reads import Reads
from proxy.routes.watches import Watches
from proxy.server.access_log import AccessLog
from proxy.server.handler import Handler
from proxy.server.options import Options
from proxy.upstream.client import Client
from proxy.upstream.discovery import Discovery
from proxy.upstream.records import Records
from proxy.views.definitions import Definitions
from proxy.views.reads import ViewReads
from proxy.views.shards import FixedShards
from proxy.views.users import KnownUsers


@dataclass(frozen=True, slots=True)
class Parts:
    """The parts that `app` must serve with, start or stop."""

    handler: Handler
    access_log: AccessLog
    health: Health
    observer: Observer
    pool: Pool
    watches: Watches
    records: Records
    definitions: Definitions
    rings: Rings


def assemble(
    stack: AsyncExitStack,
    options: Options,
    *,
    own: Client,
    forwarder: Forwarder,
    discovery: Discovery,
    address: str,
) -> Parts:
    """`own` sends requests as the proxy itself. `address` is this replica's name in `status`."""
    config = options.config
    reviewer = Reviewer(own)
    pool = Pool(own.credentials, discovery, config, keeps_twins=options.protobuf)
    stack.push_async_callback(pool.close)
    records, gates = Records(own, options.namespace), Gates(own.request)
    leases = Leases(forwarder, reviewer, gates)
    observer = Observer(pool, discovery, own, config=config, leaders=leases.leaders)
    watches = Watches(config, observer.watching)
    reads = Reads(
        config=config,
        reviewer=reviewer,
        discovery=discovery,
        pool=pool,
        watches=watches,
        forwarder=forwarder,
    )
    definitions = Definitions(records, KnownUsers(config, watches), config)
    view_reads = ViewReads(
        reads=reads, forwarder=forwarder, own=own, definitions=definitions, gates=gates
    )
    rings = Rings(own, records, config, Census(pool, discovery, config), watches, address)
    observer.rings = rings
    members = MemberRequests(
        rings=rings,
        reads=MemberReads(rings, reads, forwarder),
        elections=Elections(rings, leases),
        fence=Fence(rings, Locator(pool, discovery, forwarder), reviewer, forwarder),
        forwarder=forwarder,
    )
    usage = Usage(watches, forwarder)
    handler = Handler(
        config=config,
        reviewer=reviewer,
        discovery=discovery,
        forwarder=forwarder,
        reads=reads,
        view_reads=view_reads,
        shards=FixedShards(leases, definitions),
        placer=Placer(config, reviewer, rings, Profiles(own, config)),
        members=members,
        usage=usage,
    )
    access_log = AccessLog(reviewer, observer.answered, usage.read_ended)
    health = Health(pool, watches, observer)
    return Parts(handler, access_log, health, observer, pool, watches, records, definitions, rings)
