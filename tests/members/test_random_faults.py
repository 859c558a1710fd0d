"""Seeded runs of the simulation under random mixes of faults. SIMULATED_RUNS sets how many."""

import math
import os

import pytest

from tests.members.simulation.kinds import KINDS, freeze
from tests.members.simulation.world import World, definition


def faults_for(world):
    chance, deployment, backups = world.chance, world.deployment, []

    def living_replica():
        return chance.choice([each for each in world.replicas if each.alive])

    def replace_replica():
        living_replica().kill(hangs=chance.random() < 0.5)
        world.add_replica()

    def on_a_pod(fate):
        running = [pod for pod in world.pods if pod.running]
        return running and fate(chance.choice(running))

    def afflict(pod):
        if chance.random() < 0.5:
            pod.crashes_after = chance.choice([0.2, 3])
        else:
            pod.freezes = chance.choice(["before it asks", "once it works"])

    def afflict_new_pods():
        """One or two, as on a bad node."""
        ailments = iter([afflict] * chance.randint(1, 2))
        deployment.afflict = lambda pod: next(ailments, lambda _: None)(pod)
        on_a_pod(lambda pod: pod.delete())

    def back_up_or_restore():
        """A replica that starts from the restored ring has no later one to put back."""
        current = all(it.ring is world.ring for it in world.replicas if it.alive)
        if backups and current and not (world.disturbed or world.latency) and world.api_up:
            world.restore(backups.pop())
            world.run(1)
        else:
            backups.append(world.ring)

    def edit_view():
        name, division = f"{world.now}", chance.choice("ab")
        world.edit_view(definition(name, division=division, elects=world.habits.elects))

    return [
        lambda: world.scale(chance.randint(1, 6), wait=False),
        lambda: world.scale(chance.randint(1, 6), wait=False),
        world.roll_out,
        edit_view,
        replace_replica,
        back_up_or_restore,
        lambda: setattr(living_replica(), "stale_until", world.now + 30),
        lambda: setattr(living_replica(), "lags_until", world.now + chance.choice([3, 20])),
        lambda: setattr(world, "api_up", chance.random() < 0.6),
        lambda: setattr(world, "latency", chance.choice([0, 0, 3])),
        lambda: setattr(world, "write_seconds", chance.choice([0.1, 3, 18])),
        lambda: setattr(world, "sends_bookmarks", chance.random() < 0.5),
        lambda: setattr(deployment, "budget", chance.choice([None, 0, 1])),
        lambda: setattr(deployment, "eviction_error", chance.choice(["", "try again later"])),
        lambda: setattr(deployment, "sidecars_crash", not deployment.sidecars_crash),
        afflict_new_pods,
        lambda: on_a_pod(afflict),
        lambda: on_a_pod(freeze),
        lambda: on_a_pod(lambda pod: pod.process.exit()),
        lambda: on_a_pod(lambda pod: pod.process.list_again()),
        lambda: on_a_pod(lambda pod: (pod.lose_node(), pod.delete())),
        lambda: on_a_pod(lambda pod: pod.delete_by_force()),
        lambda: on_a_pod(lambda pod: pod.delete_node()),
        lambda: thaw(world),
    ]


def thaw(world):
    for pod in world.deployment.pods:
        if pod.running and not pod.freezes:
            pod.process.frozen = False


RUNS = int(os.environ.get("SIMULATED_RUNS", 16))
SEEDS_THAT_FOUND_FAULTS = (
    *(121, 157, 440, 917, 972, 1023, 1101, 1287),
    *(1769, 1957, 2312, 3598, 3875, 3975, 4021, 4852),
)


@pytest.mark.parametrize("seed", sorted({*range(RUNS), *SEEDS_THAT_FOUND_FAULTS}))
def test_under_any_faults_each_object_has_one_worker_and_never_two(seed):
    world = World(seed, objects=100, **list(KINDS.values())[seed % 4]).start(3)
    faults, deployment = faults_for(world), world.deployment
    for _ in range(12):
        world.chance.choice(faults)()
        world.progress.waited = 0
        world.run(world.chance.choice([0.3, 1, 3, 8, 20]))

    # The control plane recovers. What ails the Pods, or stops their eviction, stays.
    world.api_up, world.latency, world.write_seconds, world.progress.waited = True, 0, 0.1, 0
    deadline = world.now + 300
    world.run(1)
    while world.now < deadline and (world.unworked or world.progress.waited):
        world.run(1)

    # Then that is cured too, and every Pod must come to work.
    deployment.budget, deployment.eviction_error, deployment.sidecars_crash = None, "", False
    deployment.afflict, world.progress.waited = lambda pod: None, 0
    for pod in deployment.pods:
        pod.freezes, pod.crashes_after = "", math.inf
    thaw(world)
    world.settle(within=1200)
