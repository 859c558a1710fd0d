"""The chart of the servers' CPU. To join runs: python -m bench.chart FILE.svg RESULTS.json..."""

import sys
from collections.abc import Mapping
from pathlib import Path

import orjson
from matplotlib import rc_context
from matplotlib.figure import Figure

_SAVES, _COSTS, _GREY = "#2563a8", "#b4532a", "#444444"


def draw(costs: Mapping[str, float], file: Path) -> None:
    """`costs` are the CPU of API server and proxy together, over that of the API server alone."""
    labels = sorted(costs, key=costs.__getitem__)
    percents = [100 * costs[each] for each in labels]
    figure = Figure(figsize=(9, 1.4 + 0.36 * len(costs)), layout="constrained")
    figure.set_layout_engine("constrained", w_pad=0.2)  # A reader's font may be wider.
    figure.suptitle("CPU of the API server and shardwatch together (less is better)", weight="bold")
    axes = figure.add_subplot(xlim=(0, 1.15 * max([100, *percents])))
    bars = axes.barh(labels, percents, color=[_SAVES if p < 100 else _COSTS for p in percents])
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    axes.bar_label(bars, [f"{each:.0f}%" for each in percents], padding=4, bbox=backing)
    axes.axvline(100, color=_GREY, linewidth=1, linestyle="--")
    axes.set_xticks([100], ["100%: the API server's CPU\nwithout shardwatch"], color=_GREY)
    axes.xaxis.tick_top()
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "shardwatch"}):
        figure.savefig(file, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))


if __name__ == "__main__":
    output, *results = map(Path, sys.argv[1:])
    charts = [orjson.loads(each.read_bytes())["chart"] for each in results]
    draw({label: cost for chart in charts for label, cost in chart.items()}, output)
