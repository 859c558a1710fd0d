"""What members need of a watch, on both routes. The read pipeline runs in this process."""

import asyncio
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
from aiohttp.test_utils import RawTestServer

from proxy.auth.identity import Caller
from proxy.auth.reviews import Reviewer
from proxy.config.model import Config
from proxy.feeds.pool import Pool
from proxy.kube.query import Query
from proxy.kube.request import parse_request
from proxy.kube.status import expired
from proxy.routes.call import ON_RESPONSE, Call
from proxy.routes.forward import Forwarder
from proxy.routes.reads import Reads
from proxy.routes.watches import Watches
from proxy.upstream.client import Client
from proxy.upstream.credentials import Credentials
from proxy.upstream.discovery import Discovery
from proxy.upstream.kubeconfig import find_context
from tests.support import objects
from tests.support.client import version
from tests.support.waiting import eventually

WHOLE = {"shard": "0-of-1"}


@pytest.fixture
def opened():
    return []


@pytest.fixture
async def member(cluster, scripted, stack, connect, opened):
    kubeconfig = cluster.kubeconfig("shardwatch", server=scripted.url)
    await (credentials := Credentials(partial(find_context, kubeconfig), None)).load()
    stack.push_async_callback((own := Client(credentials)).close)
    config, discovery = Config(), Discovery(own)
    stack.push_async_callback(
        (pool := Pool(credentials, discovery, config, keeps_twins=False)).close
    )
    reads = Reads(
        config=config,
        reviewer=Reviewer(own),
        discovery=discovery,
        pool=pool,
        watches=Watches(config, lambda *_: nullcontext()),
        forwarder=Forwarder(own, asks_for_certificates=False),
    )

    async def handle(request):
        query = Query(raw_query := request.raw_path.partition("?")[2])
        info, caller = parse_request("GET", request.path, query), Caller(cluster.tokens["admin"])
        request[ON_RESPONSE] = lambda *_: None
        call = Call(request, caller, None, request.path, raw_query, query, info)
        access, read = await reads.admit(call)
        supervisor = SimpleNamespace(opened=opened.append)
        return await reads.serve(call, access, replace(read, supervisor=supervisor, of_member=True))

    server = await stack.enter_async_context(RawTestServer(handle))
    return connect(SimpleNamespace(url=f"http://127.0.0.1:{server.port}"))


@pytest.fixture(params=[objects.config_maps, objects.secrets_in], ids=["cache", "relay"])
def things(request, direct, namespace):
    return request.param(direct, namespace)


@pytest.mark.usefixtures("needs_new_etcd")
@pytest.mark.parametrize("mode", ["protobuf"])
async def test_catching_up_waits_for_events_on_their_way_and_sends_what_is_held(
    member, things, pods, opened, scripted
):
    start = await things.create("a")
    watch = await member.follow(things.path, start, coalesce="60s", **WHOLE)
    await eventually(lambda: opened)
    scripted.pause()
    written = version(await things.touch("a"))
    await pods.create("another-type")
    catching_up = asyncio.create_task(opened[0].catch_up())
    await eventually(lambda: scripted.open_requests(watch=False) or catching_up.done())
    assert not catching_up.done()
    scripted.resume()
    assert await catching_up
    async with asyncio.timeout(30):  # Half of the time for which it would be held.
        assert (await watch.count(1)).versions == [written]


@pytest.mark.parametrize("mode", ["json"])
async def test_a_watch_is_ended_plainly_or_with_an_error(member, things, opened):
    start = await things.create("a")
    for error in (None, expired("list again")):
        watch = await member.follow(things.path, start, **WHOLE)
        await watch.reach(await things.touch("a"))
        opened[-1].end(error)
        await watch.end()
        assert (watch.cut_off, watch.error) == (False, error and error.to_status())
        assert not await opened[-1].catch_up()


async def test_a_change_of_owner_moves_an_object_between_shares(member, things):
    # These two owners hash to different halves.
    first = await things.create("a", metadata=objects.owned_by("one"))
    halves = [
        await member.follow(things.path, first, shard=f"{half}-of-2", shardBy="owner")
        for half in (0, 1)
    ]
    moved = version(await things.patch("a", metadata=objects.owned_by("four")))
    touched = version(await things.touch("a"))
    await eventually(lambda: sum(len(each.changes) for each in halves), equals=3)
    loser, gainer = sorted(halves, key=lambda each: len(each.changes))
    assert (loser.summary, loser.versions) == ([("DELETED", "a")], [moved])
    assert gainer.summary == [("ADDED", "a"), ("MODIFIED", "a")]
    assert gainer.versions == [moved, touched]
