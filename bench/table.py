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
from matplotlib import rc_context
from matplotlib.figure import Figure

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
    at_least: float | None = None
    at_most: float | None = None
    charted_as: str = ""
    """Its label in the chart. The name of the cost without the proxy must start with `direct`."""

    def value(self, figures: Round) -> float:
        return figures[self.first] / (figures[self.second] if self.second else 1)

    def share_of_direct(self, figures: Round) -> float:
        return self.value(figures) ** (-1 if self.first.startswith("direct") else 1)

    def verdict(self, value: float) -> str:
        if self.at_least is not None:
            return f"≥ {self.at_least:,g}: {'met' if value >= self.at_least else '**missed**'}"
        if self.at_most is not None:
            return f"≤ {self.at_most:,g}: {'met' if value <= self.at_most else '**missed**'}"
        return ""

    def to_markdown(self, rounds: list[Round], *, judged: bool) -> str:
        if not rounds:
            return f"| {self.title} | | not measured | |"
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
        target = self.verdict(median(values)) if judged else ""
        return f"| {self.title} | {figures} | {result} | {target} |"


@dataclass(frozen=True)
class Scenario:
    name: str
    measure: Callable[[Rig], Awaitable[Round]]
    rows: Sequence[Row]
    rounds: int = 3
    """Long scenarios and minor ones have one."""
    in_short_run: bool = True
    """One that mostly waits for Leases to run out is left out, unless it is asked for."""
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
        document = {"machine": machine, "rounds": self.rounds, "mishaps": rig.mishaps}
        (directory / "results.json").write_bytes(orjson.dumps(document, option=orjson.OPT_INDENT_2))
        charted = {
            row.charted_as: median(map(row.share_of_direct, rounds))
            for row, rounds in rows
            if row.charted_as and rounds
        }
        _draw(charted, directory / "chart.svg")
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


def _draw(costs: dict[str, float], file: Path) -> None:
    figure = Figure(figsize=(8, 1 + 0.4 * len(costs)), layout="constrained")
    figure.set_layout_engine("constrained", w_pad=0.2)  # A reader's font may be wider.
    labels, shares = list(costs), [100 * each for each in costs.values()]
    axes = figure.add_subplot(xlim=(0, 1.15 * max([100, *shares])))
    figure.suptitle("Cost with shardwatch, in % of the cost without")
    axes.barh(labels, 100, color="#e3e6ea")
    bars = axes.barh(labels, shares, color=["#2563a8" if s < 100 else "#b4532a" for s in shares])
    axes.axvline(100, color="#555555", linewidth=0.8)
    axes.bar_label(bars, [f"{share:.0f}%" for share in shares], padding=4)
    axes.invert_yaxis()
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "shardwatch"}):
        figure.savefig(file, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
