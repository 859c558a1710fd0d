"""The README's first example runs as it is pasted, by a user who logs in with a certificate."""

import json
import os
import re
import sys
from pathlib import Path

from proxy.certificates import issue
from proxy.sandbox.process import free_port
from tests.support.commands import run

README = (Path(__file__).parents[2] / "README.md").read_text()


def without_ages(table):
    return re.sub(r" +\d+[sm]\w*$", "", table, flags=re.MULTILINE)


async def test_the_first_example_prints_what_the_readme_shows(cluster, tmp_path):
    section = README.split("\n## Try it on your cluster\n")[1].split("\n## ")[0]
    blocks = re.findall(r"```(\w*)\n(.*?)```", section, re.DOTALL)
    _install, *commands = (text for language, text in blocks if language == "sh")
    [shown] = (text for language, text in blocks if not language)
    me = issue("me", organizations=["system:masters"], issuer=cluster.authority).write(tmp_path)
    user = {"client-certificate": str(me.certificate), "client-key": str(me.key)}
    address, metrics_address = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    environment = {
        "PATH": f"{Path(sys.executable).parent}:{cluster.binaries}:{os.environ['PATH']}",
        "HOME": tmp_path,
        "XDG_STATE_HOME": tmp_path,
        "KUBECONFIG": cluster.kubeconfig(user),
        "SHARDWATCH_LISTEN": address,
        "SHARDWATCH_SERVER": f"https://{address}",
        "SHARDWATCH_METRICS_LISTEN": metrics_address,
    }
    script = "".join(["trap 'kill %1' EXIT\n", *commands]).replace(
        "127.0.0.1:8081", metrics_address
    )
    result = await run("bash", "-ec", script, env=environment, cwd=tmp_path)
    assert without_ages(shown) in without_ages(result.ok)
    assert result.err == ""
    listed = json.loads(result.out.splitlines()[-1])
    assert [item["metadata"]["name"] for item in listed["items"]] == ["cart", "search"]
