"""The parts of Kubernetes' protobuf schema that the proxy reads or edits.

Fields that are not declared here survive a decode and an encode untouched.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

MAGIC = b"k8s\x00"

Schema = dict[str, tuple[int, Any]]
"""Field name to number and type: a Python scalar type, a schema, or a list of one for repeats."""

_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {
    str: _Field.TYPE_STRING,
    bytes: _Field.TYPE_BYTES,
    bool: _Field.TYPE_BOOL,
    int: _Field.TYPE_INT64,
}


def message_type(schema: Schema) -> Any:
    """Build a message class at run time, since each resource type has its own fields."""
    file = descriptor_pb2.FileDescriptorProto(name="partial.proto", syntax="proto2")
    _declare(file.message_type.add(name="Partial"), schema)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Partial"))


def _declare(message: descriptor_pb2.DescriptorProto, schema: Schema) -> None:
    for name, (number, kind) in schema.items():
        field = message.field.add(name=name, number=number, label=_Field.LABEL_OPTIONAL)
        if isinstance(kind, list):
            field.label, kind = _Field.LABEL_REPEATED, kind[0]
        if isinstance(kind, dict):
            field.type, field.type_name = _Field.TYPE_MESSAGE, f"Field{number}"
            _declare(message.nested_type.add(name=field.type_name), kind)
        else:
            field.type = _SCALARS[kind]


STRING_MAP = [{"key": (1, str), "value": (2, str)}]

Envelope = message_type(
    {"typeMeta": (1, {"apiVersion": (1, str), "kind": (2, str)}), "raw": (2, bytes)}
)
WatchEvent = message_type({"type": (1, str), "object": (2, {"raw": (1, bytes)})})
_LIST: Schema = {
    "metadata": (
        1,
        {
            "resourceVersion": (2, str),
            "nextPage": (3, str),
            "remainingItemCount": (4, int),
            "shardInfo": (5, {"selector": (1, str)}),
        },
    ),
    "items": (2, [bytes]),
}
List = message_type(_LIST)
ListInEnvelope = message_type({"raw": (2, _LIST)})
"""Decoding both layers in one step saves two copies of a whole page."""
OpaqueMetadata = message_type({"metadata": (1, bytes)})
Versioned = message_type(
    {"metadata": (1, {"resourceVersion": (6, str), "annotations": (12, STRING_MAP)})}
)
Status = message_type(
    {
        "metadata": (1, {"nextPage": (3, str)}),
        "status": (2, str),
        "message": (3, str),
        "reason": (4, str),
        "details": (
            5,
            {
                "causes": (4, [{"reason": (1, str), "message": (2, str), "field": (3, str)}]),
                "retryAfterSeconds": (5, int),
            },
        ),
        "code": (6, int),
    }
)
