import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.kube.media import JSON, PROTOBUF, Format, Shape
from proxy.kube.record import Event, EventType
from proxy.kube.status import expired
from proxy.wire import messages, odd_json
from proxy.wire.codec import ListMeta, WireError
from proxy.wire.formats import reader_for, writer_for
from tests.unit.records import PODS, pod


def protobuf_pod(name, rv):
    schema = {"metadata": (1, {"name": (1, str), "rv": (6, str)}), "filler": (99, str)}
    item = messages.message_type(schema)(metadata={"name": name, "rv": str(rv)}, filler="\n" * 200)
    raw = messages.List(items=[item.SerializeToString()]).SerializeToString()
    body = messages.MAGIC + messages.Envelope(raw=raw).SerializeToString()
    return next(reader_for(PODS, PROTOBUF).page(body).records)


@pytest.fixture(params=[(JSON, pod), (PROTOBUF, protobuf_pod)], ids=["json", "protobuf"])
def codec(request):
    encoding, make = request.param
    return reader_for(PODS, encoding), writer_for(PODS, Format(encoding, Shape.OBJECT)), make


@pytest.mark.parametrize("step", [1, 7, 10**6])
def test_a_stream_reads_the_same_however_it_is_cut(codec, step):
    reader, writer, make = codec
    record = make("名前", 1)
    stream = writer.event(Event(EventType.ADDED, record, 1)) + writer.bookmark(2)
    stream += writer.event(Event(EventType.DELETED, record, 3)) + writer.error(expired("gone"))
    frames, unread = [], b""
    for start in range(0, len(stream), step):
        more, unread = reader.frames(unread + stream[start : start + step])
        frames += more
    *events, error = frames
    summary = [(kind, each.name, each.version) for kind, each in events]
    assert summary == [("ADDED", "名前", "1"), ("BOOKMARK", "", "2"), ("DELETED", "名前", "3")]
    assert events[0][1].body == record.body
    assert (error.code, error.message, unread) == (410, "gone", b"")


@pytest.mark.parametrize("count", [0, 1, 48, 49, 200])
def test_a_list_written_in_pieces_is_whole(codec, count):
    reader, writer, make = codec
    records = [make(str(number), number) for number in range(count)]
    page = reader.page(b"".join(writer.list(ListMeta("7", "next"), records)))
    assert (page.meta.version, page.meta.next_page) == ("7", "next")
    assert [each.body for each in page.records] == [each.body for each in records]


def test_garbage_is_an_error_and_not_an_empty_list(codec):
    reader, _, _ = codec
    with pytest.raises(WireError):
        reader.page(b"<html>")
    with pytest.raises(WireError):
        reader.frames(b"\0\0\0\2\xff\n")


def test_an_event_in_another_layout_is_read_too():
    line = json.dumps({"object": {"metadata": {"name": "a"}}, "type": "ADDED"}).encode()
    [(kind, record)], _ = reader_for(PODS, JSON).frames(line + b"\n")
    assert (kind, record.name) == ("ADDED", "a")


@given(st.lists(st.sampled_from(rb"\\ \/ \ud800 \uDC00 \ud83d\ude00 d D _ ud800 /".split())))
def test_odd_json_reads_as_in_go_and_keeps_its_bytes(parts):
    text = b'"%b\xff\\udbff"' % b"".join(parts)
    assert bytes(odd_json.members(b'{"a":%b}' % text)["a"]) == text
    with_halves = json.loads(text.decode(errors="replace"))
    assert odd_json.loads(text) == re.sub("[\ud800-\udfff]", "\ufffd", with_halves)
