"""Reading and renaming the Lease in the body of a write, in JSON or protobuf."""

from dataclasses import dataclass

import msgspec
from google.protobuf.message import DecodeError

from proxy.kube.media import JSON, PROTOBUF
from proxy.kube.status import ApiError, bad_request
from proxy.wire import messages
from proxy.wire.json_writer import with_metadata
from proxy.wire.protobuf_reader import unwrap


class LeaseSpec(msgspec.Struct, rename="camel"):
    holder_identity: str | None = None
    lease_duration_seconds: int | None = None


class _Metadata(msgspec.Struct):
    name: str = ""


class _Lease(msgspec.Struct):
    metadata: _Metadata
    spec: LeaseSpec | None = None


@dataclass(frozen=True, slots=True)
class LeaseBody:
    name: str
    holder: str
    seconds: int
    content_type: str
    body: bytes

    def renamed(self, name: str) -> bytes:
        if self.content_type == JSON:
            return with_metadata(self.body, name=name)
        envelope = messages.Envelope.FromString(self.body.removeprefix(messages.MAGIC))
        lease = messages.Lease.FromString(envelope.raw)
        lease.metadata.name = name
        envelope.raw = lease.SerializeToString()
        return messages.MAGIC + bytes(envelope.SerializeToString())


def read_lease(body: bytes, content_type: str) -> LeaseBody:
    try:
        if content_type == JSON:
            lease = msgspec.json.decode(body, type=_Lease)
            spec = lease.spec or LeaseSpec()
            holder, seconds = spec.holder_identity, spec.lease_duration_seconds
            return LeaseBody(lease.metadata.name, holder or "", seconds or 0, JSON, body)
        if content_type == PROTOBUF:
            message = messages.Lease.FromString(unwrap(body))
            holder, seconds = message.spec.holderIdentity, message.spec.leaseDurationSeconds
            return LeaseBody(message.metadata.name, holder or "", seconds or 0, PROTOBUF, body)
    except (msgspec.DecodeError, DecodeError, UnicodeDecodeError, RecursionError) as problem:
        raise bad_request(f"the body is not a Lease: {problem}") from None
    raise ApiError(
        415,
        "UnsupportedMediaType",
        f"this view renames Leases, so send {JSON} or {PROTOBUF}, not {content_type}",
    )
