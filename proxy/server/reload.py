"""Applying the config file again when it changes."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path

from prometheus_client import Gauge

from proxy import logs, metrics
from proxy.config.document import MAX_FILE_BYTES
from proxy.config.load import load_config
from proxy.config.model import Config
from proxy.kube.status import SetupError

_POLL_SECONDS = 0.5

_RELOADS = metrics.counter("config_reloads", "Changes of the config file.", "result")
_SUCCESSFUL = Gauge(
    "shardwatch_config_last_reload_successful",
    "0 while the config file has a mistake, and an earlier config is in force.",
    registry=metrics.REGISTRY,
)
_SUCCESSFUL.set(1)
for _result in ("applied", "failed"):
    _RELOADS.labels(_result)


async def follow_config(file: Path, config: Config, applied: Callable[[], Awaitable[None]]) -> None:
    """Compare contents, since the kubelet swaps a link and an editor may keep the file's times."""
    if not file.is_file():
        return  # A pipe, as from `--config <(...)`, can be read only once.
    previous = handled = None
    while True:
        content = await asyncio.to_thread(_content, file)
        # A file that is still being written can be valid, so it must be the same twice running.
        if content == previous != handled:
            loaded = await asyncio.to_thread(_load, file)
            if content == await asyncio.to_thread(_content, file):
                handled = content
                if _apply(file, loaded, config):
                    await applied()
        previous = content
        await asyncio.sleep(_POLL_SECONDS)


def _apply(file: Path, loaded: Config | SetupError, config: Config) -> bool:
    _SUCCESSFUL.set(isinstance(loaded, Config))
    if isinstance(loaded, SetupError):
        _RELOADS.labels("failed").inc()
        logs.warning("the config file has a mistake, so the old config stays", error=str(loaded))
        return False
    if loaded == config:
        return False
    config.adopt(loaded)
    _RELOADS.labels("applied").inc()
    logs.info("reloaded the config", file=file)
    return True


def _load(file: Path) -> Config | SetupError:
    try:
        return load_config(file)
    except SetupError as problem:
        return problem


def _content(file: Path) -> bytes | str:
    """The file's bytes, or why it cannot be read."""
    try:
        with file.open("rb") as stream:
            return stream.read(MAX_FILE_BYTES + 1)
    except OSError as problem:
        return str(problem)
