"""The kinds of controller that each scenario should hold for."""

import pytest

KINDS = {
    "elects, then syncs": {},
    "syncs, then elects": {"syncs_first": True},
    "never exits": {"syncs_first": True, "exits": False},
    "elects no one": {"elects": False},
}
every_kind = pytest.mark.parametrize("habits", KINDS.values(), ids=KINDS)


def freeze(pod):
    pod.process.freeze()
