"""A small collection that the proxy reads for its own use, kept current by one watch.

Each watch starts from a LIST of its own. Resuming would be cheaper, but etcd may have been restored
since the last watch ended. The API server then accepts the old resourceVersion and sends nothing.
"""

import asyncio
import random
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

import msgspec

from proxy.kube.status import ApiError
from proxy.upstream.client import LIST_SECONDS, Client, Parameters, breaks_as_unreachable
from proxy.upstream.reading import PAGE_SIZE, batches, next_page

_WATCH_SECONDS = (300, 600)
_RETRY_SECONDS = 1
_REFUSED_RETRY_SECONDS = 30
"""The longest wait after a refusal. The first are short, as a Role may be on its way."""


class OwnerReference(msgspec.Struct, frozen=True):
    kind: str
    name: str
    controller: bool = False


class Metadata(msgspec.Struct, frozen=True, rename="camel"):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()

    @property
    def controller(self) -> OwnerReference | None:
        return next((owner for owner in self.owner_references if owner.controller), None)


class Object(msgspec.Struct, frozen=True):
    """A subclass adds the fields that are wanted. No others are decoded."""

    metadata: Metadata


T = TypeVar("T", bound=Object)


class _Place(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    token: str = msgspec.field(default="", name="continue")


class _Page(msgspec.Struct):
    metadata: _Place
    items: list[msgspec.Raw] | None = None


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class Mirror(Generic[T]):
    def __init__(
        self,
        client: Client,
        path: str,
        kind: type[T],
        changed: Callable[[T | None, bool], None],
        label_selector: str = "",
    ) -> None:
        """`changed` gets each new state of an object, and whether it was the last.

        After a LIST or a refusal it is also called with None.
        """
        self.objects: dict[str, T] = {}
        self.loaded = False
        self.refusal: ApiError | None = None
        """Why the proxy may not list the collection."""
        self.watching = False
        self._client, self._path = client, path
        self._parameters = {"labelSelector": label_selector}
        self._decode = msgspec.json.Decoder(kind).decode
        self._changed = changed
        self._interruptible: asyncio.Timeout | None = None

    @property
    def answered(self) -> bool:
        return self.loaded or self.refusal is not None

    def list_again(self) -> None:
        """For a watch that is suspected of hanging, or a refusal that may have been lifted."""
        if self._interruptible and not self._interruptible.expired():
            self._interruptible.reschedule(0)

    async def run(self) -> None:
        refusals = 0
        while True:
            try:
                await self._watch(await self._list())
                refusals = 0
            except ApiError as error:
                refusals = refusals + 1 if error.code == 403 else 0
                with suppress(TimeoutError):
                    async with asyncio.timeout(None) as self._interruptible:
                        seconds = _RETRY_SECONDS * max(refusals, 1)
                        await asyncio.sleep(min(seconds, _REFUSED_RETRY_SECONDS))
            finally:
                self._interruptible = None

    async def _list(self) -> str:
        """Return the resourceVersion of the list."""
        listed: list[T] = []
        parameters: Parameters = {**self._parameters, "limit": PAGE_SIZE}
        while True:
            page = await self._page(parameters)
            listed += map(self._decode, page.items or ())
            if not page.metadata.token:
                break
            parameters = next_page(parameters, page.metadata.token)
        before, self.objects = self.objects, {each.metadata.name: each for each in listed}
        self.loaded, self.refusal = True, None
        for name, old in before.items():
            if name not in self.objects or self.objects[name].metadata.uid != old.metadata.uid:
                self._changed(old, True)
        for name, new in self.objects.items():
            if before.get(name) != new:
                self._changed(new, False)
        self._changed(None, False)
        return page.metadata.resource_version

    async def _page(self, parameters: Parameters) -> _Page:
        try:
            with breaks_as_unreachable():
                async with (
                    asyncio.timeout(LIST_SECONDS),
                    self._client.open(self._path, parameters) as reply,
                ):
                    return msgspec.json.decode(await reply.read(), type=_Page)
        except msgspec.DecodeError as problem:
            raise ApiError(502, "", str(problem)) from problem
        except ApiError as error:
            if error.code == 403:
                self.refusal = error
                self._changed(None, False)
            raise

    async def _watch(self, rv: str) -> None:
        seconds = random.randint(*_WATCH_SECONDS)
        parameters: Parameters = {
            **self._parameters,
            "watch": "true",
            "resourceVersion": rv,
            "timeoutSeconds": seconds,
        }
        try:
            async with (
                asyncio.timeout(seconds + LIST_SECONDS) as self._interruptible,
                self._client.open(self._path, parameters) as reply,
            ):
                self.watching = True
                async for lines in batches(reply, _whole_lines):
                    for line in lines:
                        self._apply(msgspec.json.decode(line, type=_Event))
                self.watching = False
                await asyncio.sleep(_RETRY_SECONDS / 2)  # A server that shuts down ends each watch.
        except TimeoutError:
            pass
        except msgspec.DecodeError as problem:
            raise ApiError(410, "", str(problem)) from problem
        finally:
            self.watching = False

    def _apply(self, event: _Event) -> None:
        if event.type == "ERROR":
            raise ApiError.from_status(bytes(event.object))
        changed = self._decode(event.object)
        if event.type == "DELETED":
            self.objects.pop(changed.metadata.name, None)
            self._changed(changed, True)
        elif event.type != "BOOKMARK":
            self.objects[changed.metadata.name] = changed
            self._changed(changed, False)


def _whole_lines(data: bytes) -> tuple[list[bytes], bytes]:
    *lines, rest = data.split(b"\n")
    return lines, rest
