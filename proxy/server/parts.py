"""Putting the proxy's parts together."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial

from proxy.auth.reviews import Reviewer
from proxy.feeds.pool import Pool
from proxy.leases.copies import Leases
from proxy.leases.gates import Gates
from proxy.leases.records import Records
from proxy.leases.requests import as_proxy
from proxy.observe.health import Health
from proxy.observe.observer import Observer
from proxy.routes.forward import Forwarder
from proxy.routes.reads import Reads
from proxy.routes.watches import Watches
from proxy.server.access_log import AccessLog
from proxy.server.handler import Handler
from proxy.server.options import Options
from proxy.sharding.members.census import Census
from proxy.sharding.members.coordination import Coordination
from proxy.sharding.members.dispatch import Dispatcher
from proxy.sharding.members.election import Endpoint
from proxy.sharding.members.fence import Locator
from proxy.sharding.members.members import Members
from proxy.sharding.members.peers import Peers
from proxy.upstream.client import Client
from proxy.upstream.discovery import Discovery
from proxy.views.definitions import Definitions
from proxy.views.reads import ViewReads
from proxy.views.shards import FixedShards
from proxy.views.users import KnownUsers


@dataclass(frozen=True, slots=True)
class Parts:
    """Those that the application serves with, starts or stops."""

    handler: Handler
    access_log: AccessLog
    health: Health
    observer: Observer
    pool: Pool
    watches: Watches
    records: Records
    definitions: Definitions
    dispatcher: Dispatcher


def assemble(
    stack: AsyncExitStack,
    options: Options,
    *,
    own: Client,
    forwarder: Forwarder,
    discovery: Discovery,
    serving_key: Callable[[], bytes],
    endpoint: Callable[[], Endpoint],
) -> Parts:
    """`own` asks in the proxy's name, and `endpoint` says where other replicas reach this one."""
    config = options.config
    reviewer = Reviewer(own)
    pool = Pool(own.credentials, discovery, config, keeps_twins=options.protobuf)
    stack.push_async_callback(pool.close)
    records, gates = Records(own, options.namespace), Gates(as_proxy(own))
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
    view_reads = ViewReads(reads=reads, forwarder=forwarder, definitions=definitions, gates=gates)
    dispatcher = Dispatcher(
        config=config,
        new_coordination=partial(
            Coordination,
            config=config,
            request=as_proxy(own),
            namespace=options.namespace,
            census=Census(pool, discovery, config),
            endpoint=endpoint,
        ),
        forwarder=forwarder,
        watches=watches,
        peers=Peers(serving_key),
    )
    stack.push_async_callback(dispatcher.close)
    observer.dispatcher = dispatcher
    members = Members(
        dispatcher=dispatcher,
        serve_read=view_reads.serve,
        reviewer=reviewer,
        forwarder=forwarder,
        leases=leases,
        gates=gates,
        locator=Locator(pool, discovery, forwarder),
    )
    handler = Handler(
        config=config,
        reviewer=reviewer,
        discovery=discovery,
        forwarder=forwarder,
        reads=reads,
        view_reads=view_reads,
        shards=FixedShards(leases, definitions),
        members=members,
    )
    access_log, health = AccessLog(reviewer, observer.answered), Health(pool, watches, observer)
    return Parts(
        handler, access_log, health, observer, pool, watches, records, definitions, dispatcher
    )
