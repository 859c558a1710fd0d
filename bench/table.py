"""What a scenario declares, and the table, JSON and chart that its rounds become."""

import os
import platform
import re
import subprocess
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import orjson
import psutil

from bench.chart import draw
from bench.rig import Rig

Round = dict[str, float]

_TIMES = "\N{MULTIPLICATION SIGN}"


@dataclass(frozen=True)
class Row:
    """One figure of each round, or the ratio of two: `first` divided by `second`."""

    title: str
    unit: str
    first: str
    second: str = ""
    at_most: float | None = None
    charted_as: str = ""
    """Its label in the chart, which is only for the servers' CPU with the proxy over without."""

    def value(self, figures: Round) -> float:
        return figures[self.first] / (figures[self.second] if self.second else 1)

    def verdict(self, value: float | None) -> str:
        if self.at_most is None:
            return ""
        target = f"≤ {self.at_most:,.4g}"
        if value is None:
            return target
        return f"{target}: {'met' if value <= self.at_most else '**missed**'}"

    def to_markdown(self, rounds: list[Round], *, judged: bool) -> str:
        if not rounds:
            return f"| {self.title} | | not measured | {self.verdict(None)} |"
        values, medians = [self.value(each) for each in rounds], _medians(rounds)
        figures, result = "", f"{rounded(median(values))} {self.unit}".rstrip()
        if self.second:
            sides = (f"{name} {rounded(medians[name])}" for name in (self.first, self.second))
            figures, result = (
                f"{' / '.join(sides)} {self.unit}",
                f"{rounded(median(values))}{_TIMES}",
            )
        if len(values) > 1:
            result += f" ({rounded(min(values))} to {rounded(max(values))})"
        target = self.verdict(median(values) if judged else None)
        return f"| {self.title} | {figures} | {result} | {target} |"


@dataclass(frozen=True)
class Scenario:
    name: str
    measure: Callable[[Rig], Awaitable[Round]]
    rows: Sequence[Row]
    rounds: int = 3
    """Long scenarios and minor ones have one."""
    in_short_run: bool = True
    """A slow one is left out of a short run, unless it is asked for."""
    obstacle: Callable[[Rig], str] = lambda _: ""
    """Says why it cannot be measured here, if it cannot."""
    appendix: Callable[[Round], list[str]] | None = None
    """Turns the medians into the lines of a table of the scenario's own."""


@dataclass
class Results:
    scenarios: Sequence[Scenario]
    rounds: defaultdict[str, list[Round]] = field(default_factory=lambda: defaultdict(list))
    failed: bool = False
    _started: tuple[float, float] = field(default_factory=lambda: (time.time(), _others_cpu()))

    def write(self, rig: Rig, directory: Path) -> str:
        """Write results.md, results.json and chart.svg, and return the table."""
        rows = [(row, self.rounds[each.name]) for each in self.scenarios for row in each.rows]
        since, cpu_before = self._started
        load = (_others_cpu() - cpu_before) / (seconds := time.time() - since)
        machine = (
            f"{_describe_machine(rig)} {rig.pods:,} Pods. In these {seconds / 60:.0f} minutes, "
            f"other work used {max(load, 0):.1f} cores."
        ) + " A short run, at 4% of each size: its figures mean nothing." * rig.short
        lines = [machine, "", "| Work | Medians | Result (range) | Target |", "|---|---|---|---|"]
        lines += [*(row.to_markdown(rounds, judged=not rig.short) for row, rounds in rows), ""]
        for each in self.scenarios:
            if each.appendix and self.rounds[each.name]:
                lines += [*each.appendix(_medians(self.rounds[each.name])), ""]
        table = "\n".join([*lines, *(rig.mishaps or ["No round was repeated or dropped."]), ""])
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "results.md").write_text(table)
        chart = {
            row.charted_as: median(map(row.value, rounds))
            for row, rounds in rows
            if row.charted_as and rounds
        }
        document = {
            "machine": machine,
            "rounds": self.rounds,
            "mishaps": rig.mishaps,
            "chart": chart,
        }
        (directory / "results.json").write_bytes(orjson.dumps(document, option=orjson.OPT_INDENT_2))
        draw(chart, directory / "chart.svg")
        return table


def _medians(rounds: list[Round]) -> Round:
    return {name: median(each[name] for each in rounds) for name in rounds[0]}


def _others_cpu() -> float:
    """The machine's CPU seconds, less those of this process and of all that it has started."""
    machine, own = psutil.cpu_times(), psutil.Process()
    ours = sum(sum(each.cpu_times()[:4]) for each in (own, *own.children()))
    return machine.user + machine.nice + machine.system + machine.softirq - ours


def _describe_machine(rig: Rig) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = (_version(rig.cluster.binaries / name) for name in ("kube-apiserver", "etcd"))
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"Python {platform.python_version()}, {', '.join(versions)}."
    )


def _version(program: Path) -> str:
    return subprocess.check_output([program, "--version"], text=True).splitlines()[0]


def rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
