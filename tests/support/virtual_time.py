"""An event loop whose clock starts at 0, and jumps to the next timer instead of waiting."""

import asyncio
import selectors


class _Selector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and no timer is left"
        self.now += timeout
        return super().select(0)


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._clock = _Selector()
        super().__init__(self._clock)

    def time(self):
        return self._clock.now


def run_in_virtual_time(work):
    with asyncio.Runner(loop_factory=_Loop) as runner:
        return runner.run(work)
