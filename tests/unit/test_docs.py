"""The manual names everything that the product has, and nothing that it lacks."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer
import yaml

import proxy.server.app  # noqa: F401 - Each module registers its counters as it is imported.
from proxy import metrics
from proxy import refusals as reasons
from proxy.cli.main import app
from proxy.config.document import Value
from proxy.config.load import load_config
from proxy.filters.changes import PRESETS
from proxy.filters.parameters import OWN_PARAMETERS
from proxy.members.core.state import Phase
from proxy.observe.advice.objections import Kind
from proxy.observe.gauges import replica_metrics, sharding_metrics
from proxy.observe.report import Report
from proxy.reasons import Reason

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MANUAL = "\n".join(each.read_text() for each in PAGES)
CONFIGS = re.findall(r"```yaml\n(apiVersion: shardwatch/.*?)```", MANUAL, re.DOTALL)
COMMANDS = typer.main.get_command(app).commands
ONLY_FROM_ENABLE = {
    "writes-anything",
    "serves-webhooks",
    "one-volume",
    "bypasses-proxy",
    "untested",
}
EVERY_SECTION = """
apiVersion: shardwatch/v1
views: {a: {resources: {pods: {}}, members: {}}}
pauseRules: [{label: a}]
cache: {}
limits: {}
"""


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def section(name, heading):
    return page(name).split(f"\n## {heading}\n")[1].split("\n## ")[0]


def quoted(text):
    """What stands in backticks, outside code blocks."""
    return set(re.findall(r"`([^`]+)`", re.sub(r"```.*?```", "", text, flags=re.DOTALL)))


def first_column(text):
    return quoted("\n".join(re.findall(r"^\|([^|]*)\|", text, re.MULTILINE)))


def flags_of(command):
    return {name for each in COMMANDS[command].params for name in each.opts if name[0] == "-"}


@pytest.mark.parametrize("text", CONFIGS, ids=range(len(CONFIGS)))
def test_each_config_in_the_docs_loads(text, tmp_path):
    (file := tmp_path / "config.yaml").write_text(text)
    assert load_config(file).views.keys() > {"by-uid", "by-namespace"}


def test_each_link_leads_to_a_file_and_a_heading():
    for source in PAGES:
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", source.read_text()):
            target = (source.parent / path if path else source).read_text()
            headings = re.findall(r"^#+ (.*)", target.lower(), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
            assert not anchor or anchor in anchors, (source.name, anchor)


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\(docs/(\S+?\.md)\)", (ROOT / "README.md").read_text()))
    assert linked == {each.name for each in PAGES[1:]}


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_a_section_with_its_flags(command):
    named = {each for each in quoted(section("commands", command)) if each.startswith("-")}
    assert named == flags_of(command)


def test_examples_use_only_flags_that_exist():
    one_line_each = MANUAL.replace("\\\n", " ")
    examples = re.findall(rf"shardwatch ({'|'.join(COMMANDS)})\b([^`|\n]*)", one_line_each)
    assert {command for command, _ in examples} >= COMMANDS.keys() - {"demo"}
    for command, rest in examples:
        assert set(re.findall(r" (--?[a-z][-a-z]*)", rest)) <= flags_of(command), (command, rest)


def test_each_config_key_is_described(monkeypatch, tmp_path):
    keys, record = set(), Value.record

    def noting_keys(value, readers):
        keys.update(readers)
        return record(value, readers)

    monkeypatch.setattr(Value, "record", noting_keys)
    (file := tmp_path / "config.yaml").write_text(EVERY_SECTION)
    load_config(file)
    top_level = yaml.safe_load(EVERY_SECTION).keys()
    assert top_level <= quoted(page("configuration"))
    described = first_column(page("configuration") + section("limits", "Limits that you can set"))
    assert keys - top_level == {each for each in described if each.isalpha()} - top_level


async def test_each_metric_is_described_and_each_that_is_named_exists():
    idle = Report(draining=False, feeds=[], watchers=[], shard_sets=[])
    pool = SimpleNamespace(memory=SimpleNamespace(limit=0), traffic={})
    families = [*metrics.REGISTRY.collect(), *replica_metrics(idle, pool), *sharding_metrics(idle)]
    names = {each.name + "_total" * (each.type == "counter") for each in families}
    own = {name for name in names if name.startswith("shardwatch_")}
    assert first_column(section("monitoring", "Metrics")) == own
    assert set(re.findall(r"\bshardwatch_\w+", MANUAL)) == own


def test_each_alert_is_described():
    [group] = yaml.safe_load((ROOT / "deploy/shardwatch/alerts.yaml").read_text())["groups"]
    assert first_column(section("monitoring", "Alerts")) == {r["alert"] for r in group["rules"]}


@pytest.mark.parametrize(
    ("names", "name", "heading"),
    [
        (Reason, "monitoring", "Routes and their reasons"),
        ({*Kind, *reasons.Reason} - ONLY_FROM_ENABLE, "sharding-controllers", "Ask the proxy"),
        (reasons.Reason, "operators", "Reasons to refuse"),
    ],
)
def test_each_reason_and_objection_has_a_row(names, name, heading):
    assert first_column(section(name, heading)) == set(names)


def test_each_parameter_preset_and_phase_is_described():
    assert {*OWN_PARAMETERS, *PRESETS} <= first_column(page("parameters"))
    assert {*Phase} <= quoted(page("members"))


def test_each_label_and_annotation_that_is_stored_is_described():
    source = "\n".join(file.read_text() for file in ROOT.glob("proxy/**/*.py"))
    stored = set(re.findall(r'"(shardwatch\.io/[-\w]+)"', source))
    described = quoted(section("operations", "What is stored"))
    assert stored == {each for each in described if each.startswith("shardwatch.io/")}


def test_the_architecture_names_files_that_exist_and_every_package():
    paths = {each for each in quoted(page("architecture")) if each.endswith((".py", "/"))}
    handover = quoted(section("architecture", "A handover"))
    for path in paths:
        in_members = path in handover and (ROOT / "proxy/members" / path).exists()
        assert in_members or (ROOT / path).exists(), path
    packages = {f"proxy/{file.parent.name}/" for file in ROOT.glob("proxy/*/__init__.py")}
    assert packages <= paths
