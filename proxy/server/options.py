"""What `shardwatch serve` was told to do."""

from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from typing import Self

from proxy.certificates import KeyFiles
from proxy.config.model import Config
from proxy.server.tls_secret import SecretSettings


@dataclass(frozen=True, slots=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        host, colon, port = text.rpartition(":")
        if not (colon and port.isascii() and port.isdigit() and int(port[:6]) <= 65535):
            raise ValueError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:8443")
        return cls(host.strip("[]"), int(port))

    @classmethod
    def parse_reachable(cls, listen: str, text: str) -> Self:
        """Read an address for others to connect to. A bare host gets the port of `listen`."""
        with suppress(ValueError):
            text = f"[{ip_address(text)}]:{cls.parse(listen).port}"
        address = cls.parse(text if ":" in text else f"{text}:{cls.parse(listen).port}")
        if address.is_wildcard:
            raise ValueError(f"{text!r} names no single host for other replicas to connect to")
        return address

    @property
    def is_wildcard(self) -> bool:
        return self.host in ("", "0.0.0.0", "::")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    config: Config
    config_file: Path | None
    listen: Address
    metrics_listen: Address
    serving_keys: KeyFiles | SecretSettings
    cluster_client_ca: bool
    client_ca_file: Path | None
    protobuf: bool
    shutdown_grace: float
    namespace: str
    """Where the proxy keeps its state in the cluster."""
    advertise_address: Address | None
