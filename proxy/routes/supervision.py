"""How views and members follow a read on the cache route or the relay route."""

from typing import Protocol

from proxy.kube.status import ApiError


class SupervisedWatch(Protocol):
    def end(self, error: ApiError | None = None) -> None:
        """With an error, as an ERROR event. Without, the client resumes where it is."""

    async def catch_up(self) -> bool:
        """Wait until the client has been sent every write that finished before this call.

        Return False if the watch ends first, or that cannot be told. The caller limits the wait.
        """


class Supervisor(Protocol):
    def listed(self, rv: int) -> None:
        """A LIST is about to be answered as of this RV. It can still be refused, by raising."""

    def opened(self, watch: SupervisedWatch) -> None: ...
