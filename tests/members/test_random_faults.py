"""Seeded runs of the simulation. SIMULATED_RUNS sets how many."""

import os

import pytest

from proxy.members.core.draft import Draft
from tests.members.simulation.kinds import KINDS, freeze
from tests.members.simulation.world import World, definition


def test_the_simulation_notices_two_workers(monkeypatch):
    monkeypatch.setattr(Draft, "clash", lambda *_: False)
    world = World().start(1)
    world.deployment.evict = lambda *_: ""
    with pytest.raises(AssertionError, match="two workers"):
        world.scale(2)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SIMULATED_RUNS", 16))))
def test_any_series_of_faults_ends_with_every_range_worked(seed):
    world = World(seed, objects=100, **list(KINDS.values())[seed % 4]).start(3)
    chance, deployment = world.chance, world.deployment

    def replace_replica(hangs):
        victim = chance.choice([each for each in world.replicas if each.alive])
        victim.alive, victim.hangs = False, hangs
        world.add_replica()

    def on_a_process(fate):
        running = [pod for pod in world.pods if pod.running]
        return running and fate(chance.choice(running))

    def thaw():
        for pod in deployment.pods:
            if pod.running:
                pod.process.frozen = False

    faults = [
        lambda: world.scale(chance.randint(1, 6), wait=False),
        lambda: world.scale(chance.randint(1, 6), wait=False),
        world.roll_out,
        lambda: replace_replica(hangs=chance.random() < 0.5),
        lambda: setattr(chance.choice(world.replicas), "stale_until", world.now + 30),
        lambda: setattr(world, "api_up", chance.random() < 0.6),
        lambda: setattr(deployment, "budget", chance.choice([None, 0, 1])),
        lambda: on_a_process(freeze),
        lambda: on_a_process(lambda pod: pod.process.exit()),
        lambda: on_a_process(lambda pod: (pod.lose_node(), pod.delete())),
        lambda: on_a_process(lambda pod: pod.delete_by_force()),
        lambda: world.edit_view(
            definition(f"{world.now}", division=chance.choice("ab"), elects=world.habits.elects)
        ),
        lambda: on_a_process(lambda pod: pod.process.list_again()),
        thaw,
    ]
    for _ in range(12):
        chance.choice(faults)()
        world.run(chance.choice([0.3, 1, 3, 8, 20]))
    world.api_up, deployment.budget = True, None
    thaw()
    world.settle(within=900)
