"""`--filter` and `--resource`. A misspelt filter would show too much, so both are checked."""

import asyncio
import difflib
from functools import partial
from pathlib import Path

from proxy.config.load import load_config
from proxy.filters.url_view import read_prefix, write_prefix
from proxy.kube.patterns import matches
from proxy.kube.query import Query
from proxy.kube.status import ApiError, SetupError
from proxy.upstream.client import client_for_a_command
from proxy.upstream.credentials import Credentials
from proxy.upstream.discovery import Discovery
from proxy.upstream.kubeconfig import find_context

_DISCOVERY_SECONDS = 10


def filter_prefix(text: str | None, resources: list[str], config: Path | None) -> str:
    if text is None:
        if resources:
            raise SetupError("--resource needs a --filter, such as 'shard=0-of-4'")
        return ""
    if not resources:
        raise SetupError("--filter needs a --resource to apply to, such as pods, or '*' for all")
    query = Query(text.strip().removeprefix("?"))
    if query.malformed:
        raise SetupError("--filter: join parameters with '&', and write ';' as %3B and '%' as %25")
    if "resources" in query:
        raise SetupError("--filter: give the resources with --resource")
    prefix = write_prefix(resources, query.pairs)
    try:
        read_prefix(prefix, load_config(config).limits.selectors)
    except ApiError as problem:
        raise SetupError(f"--filter: {problem.message.removeprefix('invalid filter: ')}") from None
    return prefix


def check_resources(given: list[str], kubeconfig: Path | None, context: str | None) -> list[str]:
    """Raise for a misspelt resource, and describe each that may only be waiting for its CRD.

    A kubeconfig is often made where no cluster can be reached. Nothing is checked then.
    """
    patterns = [each.strip() for each in ",".join(given).split(",")]
    if not (patterns := [each for each in patterns if "." in each]):
        return []
    try:
        served = asyncio.run(_served(Credentials(partial(find_context, kubeconfig), context)))
    except (ApiError, SetupError, TimeoutError):
        return []
    doubts = []
    for pattern in (each for each in patterns if not any(matches(each, name) for name in served)):
        plural, _, group = pattern.partition(".")
        siblings = [name.partition(".")[0] for name in served if name.partition(".")[2] == group]
        if close := difflib.get_close_matches(plural, siblings, n=1, cutoff=0.8):
            meant = f"{close[0]}.{group}"
            raise SetupError(f"--resource: the cluster has no {pattern!r}; did you mean {meant!r}?")
        doubts.append(f"the cluster has no resource {pattern!r} yet, so check its spelling")
    return doubts


async def _served(credentials: Credentials) -> set[str]:
    async with asyncio.timeout(_DISCOVERY_SECONDS), client_for_a_command(credentials) as client:
        return await Discovery(client).names()
