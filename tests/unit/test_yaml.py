"""Text as people write it is read, and text that would take long to read is refused."""

import json

import pytest

from proxy.config.document import parse_document
from proxy.config.load import load_config
from proxy.kube import kube_yaml
from proxy.kube.status import ApiError, SetupError
from proxy.upstream.kubeconfig import find_context
from proxy.wire.lease import read_lease

CONFIG = {"apiVersion": "shardwatch/v1", "views": {"v": {"users": ["🦊"]}}}
HEAD = "apiVersion: shardwatch/v1\n"


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(CONFIG, indent="\t", separators=(",", ":\t")),
        "apiVersion:\tshardwatch/v1\t\n\t\nviews:\t# One\n  v:\n    users: 🦊\t\r\n\t# Two\n\t",
        HEAD + "views:\n  v: {users: [🦊\n\t]}",
        HEAD + "views: {v:{members:, users:[🦊]}}",
        HEAD + "x-a: &a {users: 🦊}\nx-b: &b {users: b}\nviews: {v: {<<: [*a, *b]}}",
    ],
    ids=["JSON", "tabs", "a tab before a bracket", "no space after a colon", "merges"],
)
def test_a_config_that_libyaml_alone_would_refuse(text, tmp_path):
    (file := tmp_path / "config").write_bytes(text.encode())
    assert load_config(file).views["v"].users == ("🦊",)


def chain(first, link, length):
    links = (f"x-{n}: &a{n} {link.replace('*', f'*a{n - 1}')}\n" for n in range(1, length))
    return f"x-0: &a0 {first}\n{''.join(links)}"


# Each ends in a mistake, which a reader that went on past the limit would report.
COSTLY = {
    "brackets": ("[" * 500_000, "nested too deeply|nesting depth"),
    "braces": ("{a: " * 200_000, "nested too deeply"),
    "dashes": ("- " * 400_000 + "@", "nested too deeply"),
    "JSON": ("[" * 500 + "]" * 500, "nested too deeply"),
    "aliases in aliases": (chain("a", "[*]", 200) + "@", "nested too deeply|too many values"),
    "a billion laughs": (chain("lol", f"[{'*,' * 10}]", 10) + "@", "too many values"),
    "merges": (chain("{a: b}", "{<<: [*, *, *]}", 30) + "@", "too many values"),
    "a long text": (chain("a" * 500_000, f"[{'*,' * 200}]", 2) + "@", "too many values"),
    "itself": ("x-a: &a [*a]\n@", "undefined alias"),
}
READERS = {
    "config": load_config,
    "annotation": lambda file: parse_document(file.read_text(), file.name),
    "kubeconfig": lambda file: find_context(file, None),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("kind", COSTLY)
def test_reading_stops_at_the_limit(reader, kind, tmp_path):
    text, refusal = COSTLY[kind]
    (file := tmp_path / "costly").write_text(text)
    with pytest.raises(SetupError, match=rf"costly(:\d+:\d+)?: .*({refusal})"):
        READERS[reader](file)


@pytest.mark.parametrize("kind", sorted(COSTLY.keys() - {"JSON"}))
def test_reading_a_lease_stops_at_the_limit(kind):
    text, refusal = COSTLY[kind]
    with pytest.raises(ApiError, match=f"{refusal}|too many values"):
        read_lease(text.encode(), "application/yaml")


def test_a_config_of_very_many_values_is_refused():
    with pytest.raises(SetupError, match="too many values: the limit is 50000"):
        parse_document(f"x-a: [{'a,' * 400_000} @", "costly")


def test_what_is_just_within_the_limit_is_read_and_written_again():
    text = "a: " + "[" * (kube_yaml.MAX_DEPTH - 1) + "]" * (kube_yaml.MAX_DEPTH - 1)
    [document] = kube_yaml.load_all(text)
    for written in (kube_yaml.dump(document), json.dumps(document)):
        assert list(kube_yaml.load_all(written)) == [document]
