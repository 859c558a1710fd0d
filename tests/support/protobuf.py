"""A protobuf reader that needs no schema, so that tests do not judge the proxy by its own."""

from collections import defaultdict


def fields(data):
    found, position = defaultdict(list), 0

    def varint():
        nonlocal position
        value = shift = 0
        while True:
            byte, position = data[position], position + 1
            value, shift = value | (byte & 0x7F) << shift, shift + 7
            if byte < 0x80:
                return value

    while position < len(data):
        tag, value = varint(), varint()
        if tag & 7 == 2:
            value, position = data[position : position + value], position + value
        found[tag >> 3].append(value)
    assert position == len(data)
    return found


def text(message, number):
    return b"".join(message.get(number, [])).decode()


def unwrap(data):
    assert data[:4] == b"k8s\0"
    envelope = fields(data[4:])
    type_meta = fields(envelope[1][0])
    return {"apiVersion": text(type_meta, 1), "kind": text(type_meta, 2)}, envelope[2][0]


def read_item(raw):
    """Name what tests look at. The rest is kept by number, so that it is compared too."""
    body = fields(raw)
    meta = fields(body.pop(1)[0])
    metadata = {
        "name": text(meta, 1),
        "namespace": text(meta, 3),
        "uid": text(meta, 5),
        "resourceVersion": text(meta, 6),
    }
    for key, number in (("labels", 11), ("annotations", 12)):
        entries = map(fields, meta.get(number, []))
        metadata[key] = {text(entry, 1): text(entry, 2) for entry in entries}
    return {"metadata": metadata, "metadata by number": dict(meta), "by number": dict(body)}


def read_status(raw):
    status = fields(raw)
    causes = fields(status[5][0]).get(4, []) if 5 in status else []
    details = {"causes": [{"reason": text(fields(cause), 1)} for cause in causes]}
    return {
        "code": status[6][0],
        "reason": text(status, 4),
        "message": text(status, 3),
        "details": details,
    }


def read_body(data):
    type_meta, raw = unwrap(data)
    if type_meta["kind"] == "Status":
        return type_meta | read_status(raw)
    if not type_meta["kind"].endswith("List"):
        return type_meta | read_item(raw)
    body = fields(raw)
    meta = fields(body[1][0])
    metadata = {"resourceVersion": text(meta, 2), "continue": text(meta, 3)}
    if 4 in meta:
        metadata["remainingItemCount"] = meta[4][0]
    if 5 in meta:
        metadata["shardInfo"] = {"selector": text(fields(meta[5][0]), 1)}
    return type_meta | {"metadata": metadata, "items": [read_item(each) for each in body[2]]}


def read_event(data):
    event = fields(data)
    return {"type": text(event, 1), "object": read_body(fields(event[2][0])[1][0])}
