"""What the config file can set, and the defaults."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields

from proxy.filters.parameters import DEFAULT_LIMITS, SelectorLimits
from proxy.filters.paused import DEFAULT_PAUSE_RULES, PauseRule
from proxy.filters.views import BUILT_IN_VIEWS, View
from proxy.kube.patterns import matches


@dataclass(frozen=True, slots=True)
class Limits:
    watchers: int = 20_000
    watchers_per_user: int = 10_000
    feeds: int = 256
    history_bytes: int = 64 * 2**20
    selector_length: int = DEFAULT_LIMITS.length
    selector_terms: int = DEFAULT_LIMITS.terms
    memory_bytes: int | None = None
    """None stands for a share of the container's limit."""

    @property
    def selectors(self) -> SelectorLimits:
        return SelectorLimits(self.selector_length, self.selector_terms)


@dataclass(frozen=True, slots=True)
class CacheSettings:
    allow: tuple[str, ...] = ("*",)
    deny: tuple[str, ...] = ()
    secrets: bool = False
    idle_timeout: float = 30
    history_age: float = 600
    bookmark_interval: float = 30
    upstream_watch_timeout: float = 30
    verify_interval: float = 600
    """Zero turns the check off."""

    def permits(self, resource: str) -> bool:
        if any(matches(pattern, resource) for pattern in self.deny):
            return False
        if resource == "secrets":
            return self.secrets or resource in self.allow
        return any(matches(pattern, resource) for pattern in self.allow)


@dataclass(slots=True)
class Config:
    """A reload replaces the parts, so keep the Config itself and read a part at each use."""

    views: Mapping[str, View] = field(default_factory=BUILT_IN_VIEWS.copy)
    pause_rules: tuple[PauseRule, ...] = DEFAULT_PAUSE_RULES
    cache: CacheSettings = CacheSettings()
    limits: Limits = Limits()
    patterns: tuple[tuple[str, str], ...] = ()
    """Each resource pattern in the file, after its place, to be checked against the cluster."""

    def adopt(self, other: "Config") -> None:
        for part in fields(self):
            setattr(self, part.name, getattr(other, part.name))

    def view_of_user(self, user_name: str) -> View | None:
        """The view that this user's requests get when their path names none."""
        return next((view for view in self.views.values() if view.names(user_name)), None)
