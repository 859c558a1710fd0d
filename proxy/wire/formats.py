"""The reader and the writer for a resource type in a negotiated format."""

from functools import lru_cache

from proxy.kube.media import PROTOBUF, Format
from proxy.kube.resource import Resource
from proxy.wire.codec import Reader, Writer
from proxy.wire.json_reader import JsonReader
from proxy.wire.json_writer import JsonWriter
from proxy.wire.protobuf_reader import ProtobufReader
from proxy.wire.protobuf_writer import ProtobufWriter


@lru_cache(maxsize=1024)
def reader_for(resource: Resource, encoding: str) -> Reader:
    return ProtobufReader(resource) if encoding == PROTOBUF else JsonReader(resource)


@lru_cache(maxsize=4096)
def writer_for(resource: Resource, output: Format) -> Writer:
    """Equal arguments give the same writer, so that watchers of one format can share a group."""
    writer_type = ProtobufWriter if output.encoding == PROTOBUF else JsonWriter
    return writer_type(resource, output)
