"""Scripts that run the release's commands, and programs that import `hashring`, keep working."""

import inspect
from operator import attrgetter

import pytest
import typer
import yaml

import hashring
from proxy.cli.main import app
from tests.promises import RELEASES, STORED, entries, stored
from tests.support.commands import shardwatch

WITHDRAWN = "assign"
"""No user doc ever named this function, and the changelog says that it is gone."""


def describe(parameter):
    default = parameter.default
    return {
        "variable": parameter.envvar,
        "default": None if default is None else str(default),
        "takesValue": not getattr(parameter, "is_flag", False),
        "repeats": parameter.multiple or parameter.nargs == -1,
        "required": parameter.required,
    }


def parameters(command):
    """Flags by their name, and arguments by their position."""
    found = typer.main.get_command(app).commands[command].params
    flags = {name: each for each in found for name in each.opts if name.startswith("-")}
    arguments = {str(n): each for n, each in enumerate(e for e in found if e not in flags.values())}
    return {name: describe(each) for name, each in (flags | arguments).items()}


@pytest.mark.parametrize(("command", "then"), entries("commands.json", "parameters"))
def test_a_command_takes_what_it_took_and_demands_no_more(command, then):
    now = parameters(command)
    for name, old in then.items():
        kept = ("variable", "default", "takesValue")
        assert [now[name][key] for key in kept] == [old[key] for key in kept], name
        assert now[name]["repeats"] >= old["repeats"], name
    for name in (name for name, each in now.items() if each["required"]):
        assert then[name]["required"], name


def includes(now, then):
    """A manifest may gain keys and items, and may lose or change none."""
    if isinstance(then, dict):
        return all(key in now and includes(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return all(any(includes(each, old) for each in now) for old in then)
    return now == then


@pytest.mark.parametrize(("line", "output"), entries("commands.json", "output"))
async def test_a_command_prints_what_it_printed(line, output):
    printed = (await shardwatch(*line.format(stored=STORED).split())).ok
    if line.startswith("ranges"):
        assert printed == output
    else:
        now, then = (list(yaml.safe_load_all(each)) for each in (printed, output))
        assert includes(now, then), printed


@pytest.mark.parametrize(("name", "old"), entries("hashring.json", "signatures", but=WITHDRAWN))
def test_hashring_takes_the_arguments_that_it_took(name, old):
    signature = inspect.signature(attrgetter(name)(hashring))
    assert list(signature.parameters)[: len(old)] == old
    signature.bind(*old)
    signature.bind(**dict.fromkeys(old))


@pytest.mark.parametrize("release", RELEASES)
def test_hashring_gives_the_answers_that_it_gave(release):
    """A changed hash or bound would move objects between the shards of a running set."""
    library = stored(release, "hashring.json")
    assert set(hashring.__all__) >= set(library["names"]) - {WITHDRAWN}
    then = {text: old for text, old in library["answers"].items() if f"{WITHDRAWN}(" not in text}
    assert {text: repr(eval(text, dict(vars(hashring)))) for text in then} == then
