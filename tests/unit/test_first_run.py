"""What the commands tell a user who is about to go wrong."""

import sys

import pytest

from proxy.kube.status import SetupError
from proxy.sandbox.binaries import control_plane
from tests.operations.in_process import shardwatch_here


def test_the_demo_says_what_it_needs_before_it_says_that_it_installs(monkeypatch, tmp_path, capsys):
    monkeypatch.delenv("KUBEBUILDER_ASSETS", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(SetupError, match="install the `sandbox` extra"):
        control_plane()
    assert capsys.readouterr().err == ""


async def test_ranges_of_namespaces_point_to_the_key_that_spreads_them():
    assert "shardBy=namespace" in (await shardwatch_here("ranges", 4, "--field=namespace")).err
    assert (await shardwatch_here("ranges", 4)).err == ""
