"""The two properties that hold at every moment of every simulated run."""

from functools import cache

from hashring import SPACE, overlaps
from proxy.members.core.state import Remedy, holds, overlap

PROBES = [(2 * number + 1) * SPACE // 256 for number in range(128)]
TARGET_SECONDS = 120


@cache
def _probes_in(share):
    return frozenset(point for point in PROBES if holds(share, point))


@cache
def _overlap(holdings):
    divisions = {digest.partition(":")[2] for share, digest in holdings if share}
    return len(divisions) > 1 or overlaps(part for share, _ in holdings for part in share)


def _clash(processes):
    return _overlap(tuple(each.seen for each in processes))


class Safety:
    """No object has two workers, and no heir works without its predecessor's last write."""

    def __init__(self, world):
        self.world = world
        self._landed = {}
        """By member and share, the revision of the last write."""

    def check_workers(self, acting, admitted):
        world = self.world
        assert not _clash(admitted), f"two workers may write {world.describe()}"
        # The fence cannot stop what is done outside the cluster, so nearly none may need it.
        # A process with no Lease knows of its end only by its watch.
        aware = (it for it in acting if it.habits.elects or not it.blind)
        unfenced = [it for it in aware if not (it.was_frozen or world.disturbed)]
        assert not _clash(unfenced), f"two workers act {world.describe()}"
        for process in (each for each in admitted if not each.has_worked):
            process.has_worked, (share, _) = True, process.seen
            for (key, written), revision in self._landed.items():
                is_its_own = key.partition("/")[0] == process.pod.name
                missed = overlap(written, share) and revision > process.known_revision
                assert is_its_own or not missed, f"{process.pod.name} is stale {world.describe()}"

    def check_landing(self, write):
        self._landed[write.key, write.share] = self.world.revision
        for key, member in self.world.ring.members.items():
            is_heir = key != write.key and member.owns_share and overlap(member.share, write.share)
            assert not is_heir, f"a write of {write.key} lands late {self.world.describe()}"


class Progress:
    """While a healthy Pod exists, every object gets a worker within the target after a fault."""

    def __init__(self, world):
        self.world = world
        self.waited = 0
        """Since the last fault or the last moment with no gap, less the time that is excused."""
        self.reset()

    def reset(self):
        self._worked_at, self._longest = dict.fromkeys(PROBES, self.world.now), 0
        self._worked = frozenset(PROBES)

    @property
    def longest_pause(self):
        now, idle = self.world.now, set(PROBES) - self._worked
        return max([self._longest, *(now - self._worked_at[point] for point in idle)])

    @property
    def unworked(self):
        return 1 - len(self._worked) / len(PROBES)

    def check(self, working):
        world, before = self.world, self.world.now - self.world.TICK
        worked = frozenset().union(*(_probes_in(each.seen[0]) for each in working))
        if worked != self._worked:
            pauses = [before - self._worked_at[point] for point in worked - self._worked]
            self._longest = max([self._longest, *pauses])
            self._worked_at |= dict.fromkeys(self._worked - worked, before)
            self._worked = worked
        if len(worked) == len(PROBES) and all(each.pod.healthy for each in working):
            self.waited = 0
        elif len(worked) < len(PROBES) and not self.is_excused():
            self.waited += world.TICK
            assert self.waited <= TARGET_SECONDS, f"a range has no worker {world.describe()}"

    def is_excused(self):
        world, deployment = self.world, self.world.deployment
        healthy = [pod for pod in world.pods if pod.healthy]
        in_back_off = any(pod.exits and not pod.running for pod in healthy)
        reachable = world.api_up and any(each.alive for each in world.replicas)
        if not (healthy and reachable and world.from_config) or world.disturbed or in_back_off:
            return True
        # `status` names these, which are the exceptions.
        is_left = any(each.remedy is Remedy.LEAVE for each in world.ring.repairs)
        is_slow = world.habits.sync_seconds > TARGET_SECONDS
        members = world.ring.members.values()
        exits = world.habits.elects and world.habits.exits
        # While a Pod is sidelined, the proxy takes new Pods to be failing, and evicts none.
        evicts = deployment.replaces_pods and not any(it.sidelined for it in members)
        return is_left or is_slow or not (exits or evicts)
