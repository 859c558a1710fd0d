import asyncio
import inspect
import time

PATIENCE = 90


async def eventually(check, *, equals=None):
    """Poll until `check` returns something true, or the given value, and return it."""
    deadline = time.monotonic() + PATIENCE
    while True:
        found = check()
        if inspect.isawaitable(found):
            found = await found
        if bool(found) if equals is None else found == equals:
            return found
        assert time.monotonic() < deadline, f"still {found!r}, waiting for {equals!r}"
        await asyncio.sleep(0.05)
