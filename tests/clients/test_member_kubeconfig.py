"""`shardwatch kubeconfig --member`."""

import pytest
import yaml
from typer.testing import CliRunner

from proxy.cli.main import app
from proxy.kube.status import SetupError


@pytest.fixture
def server_for(tmp_path):
    (config := tmp_path / "config.yaml").write_text(
        "apiVersion: shardwatch/v1\nviews: {apps: {extends: by-namespace, leases: [a/b]}}"
    )

    def server(*flags):
        fixed = ["kubeconfig", "--in-cluster", f"--state-dir={tmp_path}", f"--config={config}"]
        printed = CliRunner().invoke(app, [*fixed, *flags], catch_exceptions=False).stdout
        return yaml.safe_load(printed)["clusters"][0]["cluster"]["server"]

    return server


@pytest.mark.parametrize("name", ["operator-0", "self"])
def test_the_server_names_the_member(server_for, name):
    expected = f"https://shardwatch.shardwatch.svc/views/apps/members/{name}"
    assert server_for("--view=apps", f"--member={name}") == expected


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--member=a"], "--member needs a --view"),
        (["--view=apps", "--member=a", "--shard=0-of-2"], "not both"),
        (["--view=apps", "--member=a/b"], "--member: "),
        (["--view=by-uid", "--member=a"], "takes no members"),
    ],
)
def test_a_member_that_cannot_work_is_refused(server_for, flags, words):
    with pytest.raises(SetupError, match=words):
        server_for(*flags)
