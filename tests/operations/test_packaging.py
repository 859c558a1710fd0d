"""Each way to install, in a clean virtual environment outside the checkout."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from proxy.sandbox.process import answers, free_port
from tests.support.commands import run, start, stop
from tests.support.waiting import eventually

CHECKOUT = Path(__file__).parents[2]
INSTALL_SECONDS = 400

# An install takes minutes while the other workers have the cores.
pytestmark = [pytest.mark.e2e, pytest.mark.timeout(600)]


@pytest.fixture
def serves(cluster, stack, connect, pods, tmp_path):
    async def check(*command):
        port, metrics_port = free_port(), free_port()
        process = await start(
            *command,
            f"--kubeconfig={cluster.kubeconfig()}",
            f"--listen=127.0.0.1:{port}",
            f"--metrics-listen=127.0.0.1:{metrics_port}",
            f"--tls-cert-file={cluster.serving.certificate}",
            f"--tls-private-key-file={cluster.serving.key}",
            cwd=tmp_path,
        )
        stack.push_async_callback(stop, process)
        await eventually(lambda: process.returncode is not None or answers(metrics_port, "/readyz"))
        assert process.returncode is None, await process.stderr.read()
        process.url = f"https://127.0.0.1:{port}"
        return (await connect(process).ask(pods.path, shard="0-of-2", resourceVersion=0)).route

    return check


async def test_pip_installs_a_wheel_and_a_git_url(serves, tmp_path):
    assert (await run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")).code == 0
    programs = tmp_path / "venv/bin"

    async def pip(*arguments):
        command = sys.executable, "-m", "pip", "--python", programs / "python", *arguments
        return (await run(*command, cwd=tmp_path, seconds=INSTALL_SECONDS)).ok

    await pip("wheel", "--no-deps", CHECKOUT)
    sources = [next(tmp_path.glob("*.whl"))]
    sources += [f"git+{CHECKOUT.as_uri()}"] * (CHECKOUT / ".git").exists()
    for source in sources:
        await pip("install", "--no-compile", source)
        assert await serves(programs / "shardwatch", "serve") == "cache"
        await pip("uninstall", "--yes", "shardwatch")


async def test_the_dockerfiles_steps_give_a_proxy_that_starts(serves, tmp_path):
    """No image is built: the COPY and RUN steps are carried out here, under another prefix."""
    (source := tmp_path / "src").mkdir()
    prefix, command = str(tmp_path / "opt"), []
    for line in (
        (CHECKOUT / "Dockerfile").read_text().replace("/opt/shardwatch", prefix).splitlines()
    ):
        match line.split():
            case ["COPY", folder, target] if (CHECKOUT / folder).is_dir():
                shutil.copytree(CHECKOUT / folder, source / target)
            case ["COPY", *files, target] if not files[0].startswith("--from"):
                for file in files:
                    shutil.copy(CHECKOUT / file, source / target)
            case ["RUN", *words]:
                step = " ".join(sys.executable if word == "python" else word for word in words)
                step = step.replace("pip install", "pip install --no-compile")  # Only for speed.
                done = await run("sh", "-c", step, cwd=source, seconds=INSTALL_SECONDS)
                assert done.code == 0, done.out + done.err
            case ["ENTRYPOINT" | "CMD", *words]:
                command += json.loads(" ".join(words))
    shutil.rmtree(source)
    assert await serves(f"{prefix}/bin/{command[0]}", *command[1:]) == "cache"
