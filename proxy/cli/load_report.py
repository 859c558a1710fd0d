"""What `shardwatch load` prints."""

from collections.abc import Callable, Iterator
from dataclasses import asdict

from rich.filesize import decimal

from proxy.cli.printing import make_console, make_table, print_document, printable
from proxy.load.run import Result
from proxy.load.side import Outcome

_RATE_TOLERANCE = 0.8
_PHASES = {"sync": "time to sync", "updates": "delays"}


def print_json(result: Result) -> None:
    verdict = {
        "ok": not (result.direct.faults or result.proxied.faults),
        "notes": [*_notes(result)],
    }
    print_document(asdict(result) | verdict)


def print_table(result: Result) -> None:
    settings, direct, proxied = result.settings, result.direct, result.proxied
    table = make_table("", ("",), ("direct", "proxied", "proxied / direct"))
    table.title = None

    def add(name: str, show: Callable[[float], str], *figures: float | None) -> None:
        without, through = figures
        ratio = f"{through / without:.2f}" if without and through is not None else ""
        table.add_row(name, *("-" if each is None else show(each) for each in figures), ratio)

    seconds, millis = "{:,.2f} s".format, "{:,.1f} ms".format
    add("Time to sync", seconds, direct.sync_seconds, proxied.sync_seconds)
    add("Events received", "{:,}".format, direct.events, proxied.events)
    add("Bytes received", lambda count: decimal(int(count)), direct.bytes, proxied.bytes)
    add("Median delay", millis, direct.median_delay_ms, proxied.median_delay_ms)
    add("p99 delay", millis, direct.p99_delay_ms, proxied.p99_delay_ms)
    add("API server's CPU", seconds, direct.api_server_cpu_seconds, proxied.api_server_cpu_seconds)
    add("Proxy's CPU", seconds, None, proxied.proxy_cpu_seconds)

    console = make_console()
    console.print(
        f" {settings.objects:,} ConfigMaps of {decimal(settings.object_bytes)}, "
        f"{settings.rate:g} updates a second for {settings.seconds:g} s, "
        f"{settings.watchers:,} watchers.\n A direct watcher gets every object, "
        f"and a proxied watcher one shard of {settings.shards:,}."
    )
    console.print(table)
    for line in (*_verdicts(result), *_notes(result)):
        console.print(f" {printable(line)}", soft_wrap=True)


def _sides(result: Result) -> dict[str, Outcome]:
    return {"direct": result.direct, "proxied": result.proxied}


def _verdicts(result: Result) -> list[str]:
    return [
        f"FAILED: events of the {name} watchers were wrong: {side.faults}."
        for name, side in _sides(result).items()
        if side.faults
    ] or ["Every event arrived once, in order, at the right watchers."]


def _notes(result: Result) -> Iterator[str]:
    """Whatever a reader needs to know before trusting the figures."""
    for name, side in _sides(result).items():
        if side.bottleneck_in:
            figures = " and ".join(_PHASES[phase] for phase in side.bottleneck_in)
            yield (
                f"This command was itself the bottleneck of the {name} {figures}: it had no CPU "
                "to spare. Use fewer watchers, a lower rate or a less busy machine."
            )
        if side.updates_per_second < _RATE_TOLERANCE * result.settings.rate:
            yield f"The {name} run reached only {side.updates_per_second:,.1f} updates a second."
        if side.resumed_watches:
            yield f"{side.resumed_watches:,} {name} watches ended early, and were resumed."
        for problem, count in side.problems.items():
            yield f"{count:,} {name} watchers stopped: {problem}"
    if not result.proxied.routes:
        yield "No watch had the header Shardwatch-Route. Is --server the proxy's URL?"
    for route, count in result.proxied.routes.items():
        if not route.startswith("cache"):
            yield f"{count:,} proxied watches were not served from the proxy's cache: {route}."
    if any(side.api_server_cpu_seconds is None for side in _sides(result).values()):
        yield (
            "The API server's CPU is unknown. That needs the right to get /metrics, "
            "and the same API server to answer each time."
        )
    if result.proxied.proxy_cpu_seconds is None:
        yield "The proxy's CPU is unknown. Give its metrics port in --metrics-address."
