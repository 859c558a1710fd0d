"""The memory governor, with a number in place of the process's memory."""

import asyncio

import pytest

from proxy.feeds.memory import Memory, NoRoom, default_limit


class Process:
    """Each part of its memory can be shed whole."""

    def __init__(self, fixed, **parts):
        self.fixed, self.parts = fixed, parts
        self.memory = Memory(lambda: 100, measure=lambda: self.fixed + sum(self.parts.values()))
        for name in ("idle", "history"):
            self.memory.shed_with(name, lambda name=name: self.parts.pop(name, 0))
        self.memory.on_pressure(lambda: self.parts.pop("stalled", 0))


@pytest.mark.parametrize(
    ("file", "text", "limit"),
    [
        ("memory.max", "1000\n", 850),
        ("memory.max", "max\n", 0),
        ("memory/memory.limit_in_bytes", "1000\n", 850),
        ("memory/memory.limit_in_bytes", "9223372036854771712\n", 0),
        ("another", "1000\n", 0),
    ],
)
def test_the_default_is_a_share_of_the_containers_limit(tmp_path, file, text, limit):
    (tmp_path / "memory").mkdir()
    (tmp_path / file).write_text(text)
    assert default_limit(tmp_path) == limit


async def test_no_more_is_shed_than_makes_room():
    process = Process(60, stalled=10, idle=15, history=15)
    await process.memory.make_room_to_load(loaded=0)
    assert list(process.parts) == ["history"]


async def test_loading_stops_well_before_requests_are_refused():
    process = Process(81, idle=5)
    with pytest.raises(NoRoom):
        await process.memory.make_room_to_load(loaded=0)
    assert not process.memory.near_limit
    process.fixed = 96
    assert process.memory.near_limit


async def test_a_feed_in_use_goes_only_when_nothing_else_is_left():
    process, left = Process(101, idle=5, history=5), asyncio.Queue()
    governor = asyncio.create_task(
        process.memory.govern(lambda: left.put_nowait(dict(process.parts)) or 1)
    )
    assert await left.get() == {}
    governor.cancel()


async def test_with_no_limit_nothing_is_refused(monkeypatch):
    monkeypatch.setattr("proxy.feeds.memory.default_limit", lambda: 0)
    memory = Memory(lambda: None, measure=lambda: 2**40)
    await memory.make_room_to_load(loaded=0)
    assert memory.can_load(2**40)
    assert not memory.near_limit
