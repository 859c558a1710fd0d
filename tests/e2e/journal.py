"""What controllers whose work no fence can stop have noted in a file on the node."""

import itertools
import time
from collections import defaultdict

from tests.e2e.cluster import until


class Journal:
    def __init__(self, nodes, team, tenants):
        self._nodes, self._team, self._tenants = nodes, team, tenants

    def work(self):
        """By namespace, when each piece of work was done and by whom."""
        done = defaultdict(list)
        for moment, pod, what, namespace in sorted(self._nodes.journal(self._team.name)):
            assert what == "work", (pod, what, namespace)
            done[namespace].append((moment, pod))
        return done

    def all_work(self):
        now = time.time()

        def every_namespace_is_served():
            done = self.work()
            return all(done[each] and done[each][-1][0] > now for each in self._tenants)

        until(every_namespace_is_served, pause=1)

    def pause(self, since):
        self.all_work()
        steps = (step for each in self.work().values() for step in itertools.pairwise(each))
        return max(end - start for (start, _), (end, _) in steps if end > since)

    def shared_objects(self):
        """Those on which a Pod worked again after another had begun."""
        turns = {
            namespace: [pod for pod, _ in itertools.groupby(pod for _, pod in done)]
            for namespace, done in self.work().items()
        }
        return {namespace: pods for namespace, pods in turns.items() if len(pods) > len(set(pods))}
