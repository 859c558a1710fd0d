"""What is known about real operators. The facts are in catalog.yaml."""

from collections.abc import Collection
from fnmatch import fnmatchcase
from functools import cache
from importlib.resources import files
from typing import Literal

import msgspec

from proxy.adopt.edits import Object
from proxy.adopt.own_types import OwnType
from proxy.kube import kube_yaml
from proxy.refusals import Reason


class Harmless(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Evidence against an operator that is known not to matter."""

    reason: Reason
    subjects: list[str]
    """Patterns for the `subject` of a Finding."""
    because: str


class _Entry(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename="camel"):
    name: str
    version: str
    types: set[str]
    """A workload is this operator only if all of these are among its own types."""


class Tested(_Entry, frozen=True):
    """It was run as members, and gave the same outcome as unsharded."""

    outcome: str
    other_types: set[str] = set()
    rules: dict[str, Object] = {}
    """The `resources` that its view must have."""
    harmless: list[Harmless] = []

    def explanation(self, reason: Reason, subject: str) -> str:
        """Why this evidence does no harm, or nothing if the entry does not know it."""
        for each in self.harmless:
            if each.reason == reason and any(fnmatchcase(subject, s) for s in each.subjects):
                return each.because
        return ""


class Wrong(_Entry, frozen=True):
    basis: Literal["run", "read"]
    harm: str


class Catalog(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    tested: list[Tested]
    wrong: list[Wrong]

    def find_tested(self, own_types: Collection[OwnType]) -> Tested | None:
        """A workload that also reconciles other types is another program, or a newer version."""
        names = set(map(str, own_types))
        return next((e for e in self.tested if e.types <= names <= e.types | e.other_types), None)

    def find_wrong(self, own_types: Collection[OwnType]) -> Wrong | None:
        """An account with `*` has other operators' types too, so those say nothing about it."""
        one_group = len({each.group for each in own_types}) == 1
        names = {str(each) for each in own_types if each.granted_by_name or one_group}
        return next((entry for entry in self.wrong if entry.types <= names), None)


@cache
def load_catalog() -> Catalog:
    [document] = kube_yaml.load_all(files(__package__).joinpath("catalog.yaml").read_bytes())
    return msgspec.convert(document, Catalog)
