"""A whole load test: check what is needed, make the namespace, measure both sides, clean up."""

import asyncio
import signal
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from yarl import URL

from proxy.kube.status import ApiError, SetupError
from proxy.load.progress import ProgressBar
from proxy.load.settings import Settings
from proxy.load.side import Outcome, Side
from proxy.load.workspace import Workspace
from proxy.upstream.client import Client, Unreachable, client_for_a_command
from proxy.upstream.credentials import Credentials


@dataclass(frozen=True)
class Result:
    namespace: str
    settings: Settings
    direct: Outcome
    proxied: Outcome


class Interrupted(Exception):
    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


async def run(
    settings: Settings, to_api_server: Credentials, to_proxy: Credentials, metrics: Sequence[URL]
) -> Result:
    """`metrics` are the addresses at which the proxy's replicas serve their metrics."""
    async with client_for_a_command(to_api_server) as api_server:
        workspace = Workspace(api_server)
        await workspace.check_rights()
        await to_proxy.load()
        proxy = Client(to_proxy)
        try:
            await _check_proxy(proxy)
            with ProgressBar() as bar:
                return await _in_namespace(settings, workspace, api_server, proxy, metrics, bar)
        finally:
            await proxy.close()


async def _check_proxy(proxy: Client) -> None:
    server = proxy.credentials.server
    try:
        await proxy.request("GET", "/api")
    except Unreachable as error:
        raise SetupError(
            f"cannot reach the proxy at {server}: {error.cause}. "
            "Check --server and --certificate-authority"
        ) from None
    except ApiError as error:
        raise SetupError(f"the proxy at {server} answered {error.code}: {error.message}") from None


async def _in_namespace(
    settings: Settings,
    workspace: Workspace,
    api_server: Client,
    proxy: Client,
    metrics: Sequence[URL],
    bar: ProgressBar,
) -> Result:
    """A signal cancels only the measuring, and never the making or removing of the namespace."""

    async def measure() -> Result:
        step = f"Creating {settings.objects:,} ConfigMaps in {workspace.namespace}"
        bar.begin(step, settings.objects)
        await workspace.create(settings.objects, settings.object_bytes, bar.advance)
        side = partial(Side, api_server=api_server, workspace=workspace, settings=settings, bar=bar)
        direct = await side("Direct", api_server).measure()
        proxied = await side("Proxied", proxy, sharded=True, metrics=metrics).measure()
        return Result(workspace.namespace, settings, direct, proxied)

    signals = asyncio.Queue[int]()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)
    async with workspace.existing():
        signalled, measuring = asyncio.create_task(signals.get()), asyncio.create_task(measure())
        signalled.add_done_callback(lambda _: measuring.cancel())
        await asyncio.wait([measuring])
        if measuring.cancelled():
            raise Interrupted(signalled.result())
        signalled.cancel()
        return measuring.result()
