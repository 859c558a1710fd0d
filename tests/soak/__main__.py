"""Check every list and event that informers get through two replicas, while things go wrong."""

import argparse
import asyncio
import shutil
import signal
import sys
import tempfile
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import orjson
import psutil

from proxy.kube.units import parse_duration
from tests.soak import faults, interests, team
from tests.soak.growth import Growth
from tests.soak.informer import Informer, intrude
from tests.soak.rig import Rig, Tally
from tests.soak.writers import Writer
from tests.support.waiting import eventually

_ROUND_SECONDS = 300
_HURRY = 4
"""How much faster writes come once the faults have stopped, so that all informers soon get one."""


@asynccontextmanager
async def in_background(*coroutines):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(each) for each in coroutines]
        yield
        for task in tasks:
            task.cancel()


async def soak(rig, seconds):
    """Each round is a storm of faults, a calm in which all must catch up, and a rest."""
    now, rounds = asyncio.get_running_loop().time, max(2, round(seconds / _ROUND_SECONDS))
    wanted, growth = interests.everything(), Growth(rig)
    informers = [Informer(rig, interest) for interest in wanted]
    kinds = faults.OF_PROCESSES, faults.OF_THE_NETWORK, team.OF_MEMBERS
    decks = [faults.Deck(rig, each) for each in kinds]
    through_replicas = Writer(rig, "proxied", lambda chance: chance.choice(rig.writers))
    for resource, truth in rig.truths.items():
        await truth.reach(rig.acknowledged[resource])
    rig.tally.say(f"at rest before the first round: {await growth.measure()}")
    started = now()
    for number in range(1, rounds + 1):
        async with AsyncExitStack() as stack:
            await rig.connect(stack)
            clients = [each.run() for each in informers]
            clients += [through_replicas.run(share=0.25), intrude(rig, wanted)]
            await stack.enter_async_context(in_background(*clients))
            for each in rig.teams:
                await stack.enter_async_context(each.at_work())
            rig.stormy, until = True, started + seconds * number / rounds
            await asyncio.gather(*(deck.play(until, to_the_end=number == rounds) for deck in decks))
            rig.stormy = False
            rig.tally.trace("the faults have stopped")
            await catch_up(rig, informers)
            rig.tally.trace("the informers have caught up")
            await asyncio.gather(*(each.check_shares() for each in rig.teams))
            rig.tally.trace("the members have settled")
        for each in rig.teams:
            each.check_writes()
            each.check_losses()
        checked = f"{rig.tally.events.total():,} events checked"
        rig.tally.say(f"round {number} of {rounds}: {checked}; at rest {await growth.measure()}")
    growth.judge()
    await check_replicas(rig)
    return len(informers), now() - started


async def catch_up(rig, informers):
    """Every informer must get a new event by its usual route, and so all that came before it."""
    mark = max(rig.acknowledged.values())
    rig.write_rate *= _HURRY
    with suppress(AssertionError):
        await eventually(lambda: all(each.proven > mark for each in informers))
    rig.write_rate /= _HURRY
    for each in informers:
        if each.proven <= mark:
            details = f"{each.interest} is at {each.position}, and {each.last_reply}"
            rig.tally.fail("an informer that does not recover", details)


async def check_replicas(rig):
    for name, replica in rig.replicas.items():
        for line in replica.process.log.read_text().split("\n")[:-1]:
            if line.startswith("shardwatch: the API server at "):
                continue  # It met a fault as it started, and said so before it exited.
            if not line.startswith("{") or orjson.loads(line)["level"] == "error":
                rig.tally.fail("an error in a replica's log", f"{name}: {line}")
        if mismatches := await rig.direct.replica_metric(replica, "feed_mismatches_total"):
            rig.tally.fail("a cache that failed its own check", f"{name}: {mismatches} times")


def cpu_seconds():
    """Of this process and all that it has started."""
    own = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in (own, *own.children()))


def report(rig, informers, seconds, cores):
    def counts(counter):
        parts = (f"{name} {count:,}" for name, count in sorted(counter.items(), key=str))
        return f"{counter.total():,} ({', '.join(parts)})" if counter else "none"

    tally = rig.tally
    rows = {
        "Run": f"{seconds:,.0f} s with seed {rig.seed}, using {cores:.2f} of a core",
        "Changes": f"{sum(len(truth.changes) for truth in rig.truths.values()):,}",
        "Informers": informers,
        "Events checked": counts(tally.events),
        "Lists checked": counts(tally.lists),
        "Bookmarks checked": f"{tally.bookmarks:,}",
        "Members' events": f"{tally.member_events:,}",
        "Members' writes": f"{counts(tally.member_writes)}, {tally.changes_of_writer:,} of them "
        "after another member's",
        "Faults": counts(tally.faults),
        "Scripted answers": counts(tally.injected),
        "Retries and relists": counts(tally.refusals),
        "Failures": counts(tally.failures),
    }
    print("", *(f"{name + ':':<21}{value}" for name, value in rows.items()), sep="\n")


async def run(directory, options):
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    tally = Tally(verbose=options.verbose)
    rig = Rig(directory, seed=options.seed, write_rate=options.rate, tally=tally)
    async with AsyncExitStack() as stack:
        await rig.start(stack)
        writer = Writer(rig, "direct", lambda _: rig.direct).run(share=0.75)
        async with in_background(writer, *(truth.follow() for truth in rig.truths.values())):
            cpu_before = cpu_seconds()
            informers, seconds = await soak(rig, options.duration)
            report(rig, informers, seconds, (cpu_seconds() - cpu_before) / seconds)
    return not tally.failures


def main():
    parser = argparse.ArgumentParser("make soak ARGS=", description=__doc__)
    parser.add_argument("--duration", type=parse_duration, default="1m", help="such as 1h; else 1m")
    parser.add_argument("--seed", type=int, default=1, help="for the faults, writes and requests")
    parser.add_argument("--rate", type=float, default=6, help="writes a second; else 6")
    parser.add_argument("--verbose", action="store_true", help="print each step, and keep the logs")
    options = parser.parse_args()
    if options.rate <= 0:
        parser.error("--rate must be above 0")
    directory = Path(tempfile.mkdtemp(prefix="shardwatch-soak-"))
    print(f"Logs are in {directory}, which is kept if the soak fails.", flush=True)
    if not asyncio.run(run(directory, options)):
        sys.exit(1)
    if not options.verbose:
        shutil.rmtree(directory)


if __name__ == "__main__":
    main()
