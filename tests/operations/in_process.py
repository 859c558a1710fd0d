import asyncio

from typer.testing import CliRunner

from proxy.cli.main import app
from tests.support.commands import Result


async def shardwatch_here(*arguments):
    """Run a command in a thread, which saves the second that a process spends on its imports."""
    ran = await asyncio.to_thread(CliRunner().invoke, app, arguments, catch_exceptions=False)
    return Result(ran.exit_code, ran.stdout, ran.stderr)
