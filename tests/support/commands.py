import asyncio
import json
import os
import sys
from dataclasses import dataclass

from tests.support.waiting import PATIENCE


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def ok(self):
        """The output of a command that must have succeeded."""
        assert self.code == 0, self.err or self.out
        return self.out


async def start(*command, env=None, cwd=None):
    pipe = asyncio.subprocess.PIPE
    own = ("KUBECONFIG", "KUBERNETES_", "SHARDWATCH_")
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(own)}
    environment = inherited | {key: str(value) for key, value in (env or {}).items()}
    return await asyncio.create_subprocess_exec(
        *map(str, command), stdin=pipe, stdout=pipe, stderr=pipe, env=environment, cwd=cwd
    )


async def run(*command, stdin="", seconds=PATIENCE, **options):
    process = await start(*command, **options)
    try:
        async with asyncio.timeout(seconds):
            out, err = await process.communicate(stdin.encode())
    finally:
        await stop(process)
    return Result(process.returncode, out.decode(), err.decode())


async def stop(process):
    if process.returncode is None:
        process.kill()
        await process.communicate()


async def read_until(process, wanted, *, errors=False):
    """Return a running command's output up to the first line that holds some text."""
    seen, stream = "", process.stderr if errors else process.stdout
    async with asyncio.timeout(PATIENCE):
        while wanted not in seen:
            line = await stream.readline()
            assert line, (seen, await process.stderr.read())
            seen += line.decode()
    return seen


SHARDWATCH = (sys.executable, "-m", "proxy")


async def shardwatch(*arguments, **options):
    return await run(*SHARDWATCH, *arguments, **options)


def kubectl_for(cluster, kubeconfig):
    cache = cluster.directory / "kubectl-cache"
    return cluster.binaries / "kubectl", f"--kubeconfig={kubeconfig}", f"--cache-dir={cache}"


def log_lines(replica):
    """A request's line is written after its answer, so wait for one that you expect."""
    whole_lines = replica.process.log.read_text().split("\n")[:-1]
    return [json.loads(line) for line in whole_lines]
