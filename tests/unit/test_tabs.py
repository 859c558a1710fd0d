"""The config file may have tabs wherever Go's YAML allows them."""

import json

import pytest

from proxy.config.load import load_config

CONFIG = {"apiVersion": "shardwatch/v1", "limits": {"feeds": 7}}


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(CONFIG, indent="\t", separators=(",", ":\t")),
        "apiVersion:\tshardwatch/v1\t\n\t\nlimits:\t# A comment\n  feeds: 7\t\r\n\t# Another\n\t",
    ],
)
def test_tabs_that_are_not_indentation(text, tmp_path):
    (file := tmp_path / "config").write_bytes(text.encode())
    assert load_config(file).limits.feeds == 7
