import asyncio

from typer.testing import CliRunner

from proxy.cli.main import app
from tests.support.commands import Result


async def shardwatch_here(*arguments):
    """Run a command in a thread, which saves the second that a process spends on its imports.

    What `main` would print as its one line of error is raised here, as a SetupError.
    """
    invoke, words = CliRunner().invoke, list(map(str, arguments))
    ran = await asyncio.to_thread(invoke, app, words, catch_exceptions=False)
    return Result(ran.exit_code, ran.stdout, ran.stderr)
