"""The size of a load, and the limits that keep a slip of the keyboard from harming a cluster."""

from dataclasses import dataclass

from proxy.kube.status import SetupError

MAX_OBJECTS = 100_000
MAX_WATCHERS = 5_000
_MAX_OBJECT_BYTES = 1000 * 2**10
_MAX_RATE = 10_000
_MAX_SECONDS = 3600
_MAX_WRITTEN_BYTES = 2**30
_MAX_DELIVERIES = 20_000_000
_METADATA_BYTES = 500
"""Roughly what the API server stores beside a ConfigMap's data."""


@dataclass(frozen=True)
class Settings:
    objects: int
    object_bytes: int
    watchers: int
    shards: int
    rate: float
    """Updates a second."""
    seconds: float

    @property
    def updates(self) -> int:
        """For each of the two sides."""
        return max(round(self.rate * self.seconds), 1)

    def __post_init__(self) -> None:
        if not 0 < self.rate <= _MAX_RATE:
            raise SetupError(f"--rate must be above 0, and at most {_MAX_RATE:,} updates a second")
        if not 0 < self.seconds <= _MAX_SECONDS:
            raise SetupError("--duration must be above 0, and at most 1h")
        if self.object_bytes > _MAX_OBJECT_BYTES:
            raise SetupError("--object-size may be at most 1000Ki, as a ConfigMap holds only 1Mi")
        if self.shards > self.watchers:
            raise SetupError(
                f"each of the {self.shards:,} shards needs a watcher: "
                f"raise --watchers from {self.watchers:,}, or lower --shards"
            )
        written = (self.objects + 2 * self.updates) * (self.object_bytes + _METADATA_BYTES)
        if written > _MAX_WRITTEN_BYTES:
            raise SetupError(
                f"this load would write {written / 2**30:,.1f} GiB to etcd, and the limit is 1 GiB "
                "since etcd is full at 2 GiB by default: "
                "lower --objects, --object-size, --rate or --duration"
            )
        if (deliveries := (self.objects + self.updates) * self.watchers) > _MAX_DELIVERIES:
            raise SetupError(
                f"this load would send {deliveries:,} events to the direct watchers, and one run "
                f"can check {_MAX_DELIVERIES:,}: lower --watchers, --objects, --rate or --duration"
            )
