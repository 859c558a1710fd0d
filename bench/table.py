"""What a scenario declares, and the table, JSON and chart that its rounds become."""

import json
import os
import platform
import re
import subprocess
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from matplotlib import rc_context
from matplotlib.figure import Figure

from bench.rig import Rig

Round = dict[str, float]


@dataclass(frozen=True)
class Row:
    """Compares two figures of each round, as `first` divided by `second`."""

    title: str
    unit: str
    first: str
    second: str
    at_least: float | None = None
    at_most: float | None = None
    charted_as: str = ""

    def verdict(self, ratio: float) -> str:
        if self.at_least:
            return f"≥ {self.at_least:g}: {'met' if ratio >= self.at_least else '**missed**'}"
        if self.at_most:
            return f"≤ {self.at_most:g}: {'met' if ratio <= self.at_most else '**missed**'}"
        return ""


@dataclass(frozen=True)
class Scenario:
    name: str
    measure: Callable[[Rig], Awaitable[Round]]
    rows: Sequence[Row]
    appendix: Callable[[Round], list[str]] | None = None
    """Turns the medians into the lines of a table of the scenario's own."""


@dataclass(frozen=True)
class Result:
    row: Row
    rounds: list[Round]

    @property
    def ratios(self) -> list[float]:
        return [each[self.row.first] / each[self.row.second] for each in self.rounds]

    def to_markdown(self, *, judged: bool) -> str:
        row, ratios = self.row, self.ratios
        ratio = median(ratios)
        target = row.verdict(ratio) if judged else ""
        medians = _medians(self.rounds)
        figures = " / ".join(f"{name} {rounded(medians[name])}" for name in (row.first, row.second))
        spread = f"{rounded(ratio)} ({rounded(min(ratios))} to {rounded(max(ratios))})"
        return f"| {row.title} | {figures} {row.unit} | {spread} | {target} |"


def write_results(
    rounds: dict[str, list[Round]], scenarios: Sequence[Scenario], rig: Rig, directory: Path
) -> str:
    """Write results.md, results.json and chart.svg, and return the table."""
    results = [Result(row, rounds[each.name]) for each in scenarios for row in each.rows]
    machine = _describe_machine(rig)
    head = [machine, "", "| Scenario | Medians | Ratio (range) | Target |", "|---|---|---|---|"]
    lines = [*head, *(each.to_markdown(judged=not rig.short) for each in results), ""]
    for each in scenarios:
        if each.appendix:
            lines += [*each.appendix(_medians(rounds[each.name])), ""]
    table = "\n".join(lines)
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "results.md").write_text(table)
    (directory / "results.json").write_text(
        json.dumps({"machine": machine, "rounds": rounds}, indent=2)
    )
    _draw([each for each in results if each.row.charted_as], directory / "chart.svg")
    return table


def _medians(rounds: list[Round]) -> Round:
    return {name: median(each[name] for each in rounds) for name in rounds[0]}


def _describe_machine(rig: Rig) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = (_version(rig.cluster.binaries / name) for name in ("kube-apiserver", "etcd"))
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"Python {platform.python_version()}, {', '.join(versions)}."
        + " A short run, at 4% of each size: its figures mean nothing."
        * rig.short
    )


def _version(program: Path) -> str:
    return subprocess.check_output([program, "--version"], text=True).splitlines()[0]


def rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _draw(results: list[Result], file: Path) -> None:
    figure = Figure(figsize=(8, 1 + 0.4 * len(results)), layout="constrained")
    figure.set_layout_engine("constrained", w_pad=0.2)  # A reader's font may be wider.
    axes = figure.add_subplot(xlim=(0, 125), title="Cost with shardwatch, in % of the cost without")
    shares = [100 * median(each.ratios) ** (1 if each.row.at_most else -1) for each in results]
    labels = [each.row.charted_as for each in results]
    axes.barh(labels, 100, color="#e3e6ea")
    bars = axes.barh(labels, shares, color="#2563a8")
    axes.bar_label(bars, [f"{share:.0f}%" for share in shares], padding=4)
    axes.invert_yaxis()
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "shardwatch"}):
        figure.savefig(file, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
