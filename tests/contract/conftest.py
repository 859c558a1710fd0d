"""Each case goes to the API server and to the proxy, in both encodings, for three kinds of type."""

from dataclasses import dataclass

import pytest

from tests.support import objects
from tests.support.client import Client


@pytest.fixture(params=["json", "protobuf"])
def mode(request):
    return request.param


@pytest.fixture(params=["built-in", "cluster-scoped", "custom"])
async def things(request, direct, proxied, namespace):
    """An empty collection, whose feed is running."""
    if request.param == "custom":
        collection = await objects.widgets(direct, namespace)
    elif request.param == "built-in":
        collection = objects.pods(direct, namespace)
    else:
        template = {"provisioner": "example.com/none"}
        collection = objects.Collection(
            direct, "/apis/storage.k8s.io/v1", "storageclasses", "", template
        )
        await direct.delete(collection.path)
    assert (await proxied.ask(collection.path, resourceVersion="0")).route == "cache"
    return collection


@dataclass
class Both:
    direct: Client
    proxied: Client

    async def list(self, path, *, route="cache", **options):
        """Assert that both give the same list, and return the proxy's."""
        ours = await self.proxied.ask(path, **options)
        theirs = await self.direct.ask(path, **options)
        assert (ours.status, ours.route) == (200, route), (ours.reason, ours.body)
        assert comparable(ours.body) == comparable(theirs.body)
        assert media_type(ours) == media_type(theirs)
        return ours

    async def refusal(self, path, status, **options):
        """Assert that both refuse alike, and return the proxy's reply and the API server's."""
        ours = await self.proxied.ask(path, **options)
        theirs = await self.direct.ask(path, **options)
        assert (ours.status, theirs.status) == (status, status), (ours.body, theirs.body)
        if isinstance(theirs.body, dict):
            assert ours.body.get("reason") == theirs.body.get("reason")
        return ours, theirs

    async def watches(self, path, *, route="cache", **options):
        ours = await self.proxied.stream(path, **options)
        theirs = await self.direct.stream(path, **options)
        assert ours.route == route, ours.reason
        assert media_type(ours) == media_type(theirs)
        return Pair(ours, theirs)


@dataclass
class Pair:
    ours: object
    theirs: object

    async def agree_on(self, *summary):
        await self.ours.count(len(summary))
        await self.theirs.count(len(summary))
        assert self.ours.summary == list(summary)
        assert self.ours.changes == self.theirs.changes


def comparable(whole_list):
    """The list's RV moves on between two requests, and a continue token contains it."""
    metadata = whole_list["metadata"]
    moving = {key: bool(metadata[key]) for key in metadata.keys() & {"resourceVersion", "continue"}}
    return whole_list | {"metadata": metadata | moving}


def media_type(reply):
    return sorted(reply.headers["Content-Type"].replace(" ", "").split(";"))


@pytest.fixture
def both(direct, proxied):
    return Both(direct, proxied)
