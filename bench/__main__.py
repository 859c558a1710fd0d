"""Run the scenarios on a sandbox of their own, and write the results."""

import argparse
import asyncio
import gc
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import uvloop

from bench.clients import DroppedByApiServer
from bench.rig import PODS, Rig, another_api_server, flags_for_native_sharding
from bench.scenarios import (
    bills,
    events,
    fan_out,
    handovers,
    informers,
    large,
    lists,
    members,
    narrow,
    requests,
    saturation,
)
from bench.table import Results, Scenario
from proxy.cli.options import allow_many_open_files
from proxy.kube.status import SetupError
from proxy.load.progress import ProgressBar
from proxy.sandbox.api import Api
from proxy.sandbox.cluster import Cluster

_ATTEMPTS = 2
_LONGEST_ROUND_SECONDS = 1800

SCENARIOS = {
    each.name: each
    for each in (
        *(bills.CONTROLLER, bills.MANAGED_FIELDS, informers.AGENTS, informers.SHARDS),
        *(informers.NATIVE, informers.NATIVE_BILL),
        *(lists.PAGES, lists.WHOLE, lists.STREAMING, lists.RELAYED, lists.ENCODINGS),
        *(narrow.ONE_NAMESPACE, narrow.QUIET_TYPE, narrow.BUSY_TYPE),
        *(fan_out.LABELS, fan_out.OWN_COST, fan_out.BY_NODE, fan_out.MEMORY),
        *(events.EVENTS, saturation.SATURATION, requests.FORWARDING),
        *(members.WRITES, members.BACKLOG, handovers.HANDOVERS, large.LARGE, large.LARGEST),
    )
}


def _place(round_number: int, scenario: Scenario) -> str:
    return f"Round {round_number + 1} of `{scenario.name}`"


async def measure_round(rig: Rig, scenario: Scenario, results: Results) -> None:
    place = _place(rig.round, scenario)
    for attempts_left in reversed(range(_ATTEMPTS)):
        gc.collect()
        started = time.monotonic()
        try:
            async with asyncio.timeout(_LONGEST_ROUND_SECONDS):
                figures = await scenario.measure(rig)
        except Exception as problem:  # The other scenarios' figures are still worth having.
            if ExceptionGroup("", [problem]).subgroup(DroppedByApiServer):
                fate = "repeated" if attempts_left else "dropped"
                rig.mishaps.append(f"{place} was {fate}: the API server closed a slow watch.")
                rig.bar.console.log(rig.mishaps[-1])
                continue
            rig.mishaps.append(f"{place} failed, and was dropped: {problem!r}.")
            results.failed = True
            rig.bar.console.print_exception()
            return
        else:
            results.rounds[scenario.name].append(figures)
            shown = "; ".join(f"{name} {value:.4g}" for name, value in figures.items())
            rig.bar.console.log(f"{place} took {time.monotonic() - started:.0f} s: {shown}")
            return


def _plan(
    rig: Rig, scenarios: Sequence[Scenario], rounds: int | None
) -> list[tuple[int, Scenario]]:
    """Each scenario has its first round before any has its second."""
    plan = []
    for scenario in scenarios:
        if obstacle := scenario.obstacle(rig):
            rig.mishaps.append(f"`{scenario.name}` was not measured: {obstacle}.")
        else:
            plan += [(number, scenario) for number in range(rounds or scenario.rounds)]
    return sorted(plan, key=lambda step: step[0])


async def run(cluster: Cluster, second_url: str, arguments: argparse.Namespace) -> Results:
    usual = [name for name, each in SCENARIOS.items() if each.in_short_run or not arguments.short]
    names = [name for name in arguments.only or usual if name not in arguments.skip]
    results = Results([SCENARIOS[name] for name in dict.fromkeys(names)])
    credentials = cluster.ca_file, cluster.tokens["admin"]
    async with Api(cluster.url, *credentials) as api, Api(second_url, *credentials) as writer:
        rig = Rig(cluster, api, writer, ProgressBar(), pods=arguments.pods, short=arguments.short)
        plan = _plan(rig, results.scenarios, arguments.rounds or (1 if arguments.short else None))
        try:
            with rig.bar:
                await rig.populate()
                for done, (rig.round, scenario) in enumerate(plan):
                    rig.bar.begin(_place(rig.round, scenario), len(plan), done)
                    await measure_round(rig, scenario, results)
        finally:  # An interrupted run keeps what it has measured.
            print(results.write(rig, arguments.out))
    return results


def _at_least(least: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"it must be at least {least}")
        return int(text)

    return count


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--short", action="store_true", help="one small round, to see it work")
    parser.add_argument("--rounds", type=_at_least(1), metavar="N", help="else 3, or 1 for some")
    parser.add_argument(
        "--only", nargs="+", choices=SCENARIOS, metavar="NAME", help=", ".join(SCENARIOS)
    )
    parser.add_argument("--skip", nargs="+", choices=SCENARIOS, metavar="NAME", default=())
    parser.add_argument("--pods", type=_at_least(1500), default=PODS, metavar="N")
    parser.add_argument("--out", type=Path, default=Path("bench-results"))
    arguments = parser.parse_args()
    allow_many_open_files()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwinding stops the servers.
    gc.disable()  # A collection here would show as the servers' latency.
    try:
        with (
            tempfile.TemporaryDirectory() as scratch,
            Cluster(Path(scratch), flags=flags_for_native_sharding()) as cluster,
            another_api_server(cluster) as (_, second_url),
        ):
            results = uvloop.run(run(cluster, second_url, arguments))
    except SetupError as problem:
        sys.exit(f"bench: {problem}")
    print(f"The table, its JSON and a chart are in {arguments.out}")
    sys.exit("bench: a scenario failed" if results.failed else 0)


main()
