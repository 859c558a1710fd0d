import asyncio
import math
from functools import partial

from proxy.upstream.memo import Memo
from proxy.waiting import FreshAnswer, Pulse, give_way
from tests.support.waiting import eventually


async def test_a_pulse_wakes_those_whose_condition_holds():
    pulse, items = Pulse(), []
    one, two = (asyncio.create_task(pulse.until(lambda n=n: len(items) >= n)) for n in (1, 2))
    assert not await pulse.next(0)
    items.append("a")
    pulse.beat()
    assert (await one, two.done(), await pulse.until(lambda: False, 0)) == (True, False, False)
    two.cancel()


async def test_those_who_ask_during_a_request_share_the_next_one():
    answers, sent, may_answer = FreshAnswer(), asyncio.Queue(), asyncio.Event()
    count = 0

    async def ask():
        nonlocal count
        count += 1
        sent.put_nowait(None)
        await may_answer.wait()
        return count

    first = asyncio.create_task(answers.get(ask))
    await sent.get()
    leaver, *later = (asyncio.create_task(answers.get(ask)) for _ in range(3))
    await asyncio.sleep(0)
    leaver.cancel()
    may_answer.set()
    assert await asyncio.gather(first, *later) == [1, 2, 2]


async def test_a_turn_of_the_loop_holds_few_slices_however_many_give_way():
    slices = []

    async def work(name):
        for _ in range(3):
            await give_way()
            slices.append(name)

    workers = [asyncio.create_task(work(name)) for name in range(100)]
    await asyncio.sleep(0)
    workers.pop().cancel()
    everyone = asyncio.gather(*workers)
    while not everyone.done():
        before = len(slices)
        await asyncio.sleep(0)
        assert len(slices) - before <= 8
    assert slices == [*range(99)] * 3, "each had its turn"


async def test_a_memo_keeps_its_newest_answers_each_for_its_own_time():
    memo = Memo(lifetime=lambda seconds: seconds, size=2)
    for key, seconds in (("oldest", math.inf), ("never", 0), ("brief", 0.01), ("kept", math.inf)):
        assert await memo.get(key, partial(asyncio.sleep, 0, seconds)) == seconds
    await eventually(lambda: "brief" not in memo)
    assert [memo.peek(key) for key in ("oldest", "never", "kept")] == [None, None, math.inf]
