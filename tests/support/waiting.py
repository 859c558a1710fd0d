import asyncio
import inspect
import time

PATIENCE = 90
LEISURELY = 0.3
"""A pause for long waits on a state that lasts, where polling would load the API server."""


async def eventually(check, *, equals=None, pause=0.05):
    """Poll until `check` returns something true, or the given value, and return it."""
    deadline = time.monotonic() + PATIENCE
    while True:
        found = check()
        if inspect.isawaitable(found):
            found = await found
        if bool(found) if equals is None else found == equals:
            return found
        assert time.monotonic() < deadline, f"still {found!r}, waiting for {equals!r}"
        await asyncio.sleep(pause)
