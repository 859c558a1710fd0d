"""The arguments and the connection that `enable` and `disable` share.

The Kubernetes client takes 0.6 s to import, so it is imported only when one of them runs.
"""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from proxy.cli.options import flag, parsed
from proxy.kube.status import SetupError
from proxy.kube.units import parse_duration

if TYPE_CHECKING:
    from proxy.adopt.switch import Switch

WorkloadName = Annotated[
    str, typer.Argument(metavar="KIND/NAME", help="deployment/NAME or statefulset/NAME.")
]
Namespace = Annotated[
    str | None, typer.Option("--namespace", "-n", help="The workload's. Default: the context's.")
]
Timeout = Annotated[str, flag("timeout", "How long to wait for each step.")]


class Session:
    def __init__(
        self,
        workload: str,
        namespace: str | None,
        timeout: str,
        kubeconfig: Path | None,
        context: str | None,
    ) -> None:
        from proxy.adopt.workload import Workload
        from proxy.upstream.credentials import Credentials
        from proxy.upstream.kubeconfig import find_context

        self._patience = parsed("timeout", parse_duration, timeout)
        self._credentials = Credentials(partial(find_context, kubeconfig), context)
        self.workload = Workload.parse(workload, namespace or self._credentials.namespace)

    def run(self, work: Callable[["Switch"], Awaitable[None]]) -> None:
        """A signal cancels the work, which may then undo itself."""
        from proxy.adopt.api import connect
        from proxy.adopt.switch import Switch

        async def connected() -> None:
            async with connect(self._credentials) as api:
                await work(Switch(api, self.workload, self._patience, _say))

        with asyncio.Runner() as runner:
            loop = runner.get_loop()
            task = loop.create_task(connected())
            for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                loop.add_signal_handler(each, task.cancel)
            try:
                loop.run_until_complete(task)
            except asyncio.CancelledError:
                raise SetupError(
                    "interrupted. If a change was begun, this takes it back: "
                    f"shardwatch disable {self.workload.arguments}"
                ) from None


def _say(line: str) -> None:
    with suppress(OSError):  # A closed pipe or terminal must not leave the workload stopped.
        print(line, flush=True)
