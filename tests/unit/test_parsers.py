"""Whatever a client sends, the parsers give a result or a refusal."""

from functools import partial
from urllib.parse import urlencode

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from proxy.filters.jsonpath import JsonPath
from proxy.filters.parameters import OWN_PARAMETERS, SelectorLimits, own_parameters
from proxy.filters.prefixes import find_viewpoint, split_prefix
from proxy.filters.views import BUILT_IN_VIEWS
from proxy.kube.media import JSON, PROTOBUF, Format, Shape, negotiate
from proxy.kube.options import parse_options
from proxy.kube.query import Query
from proxy.kube.record import Change
from proxy.kube.request import parse_request
from proxy.kube.status import ApiError
from proxy.kube.units import parse_duration, parse_size
from proxy.wire.lease import Copy, as_copy, name_in, read_lease
from tests.unit.records import pod, selection


def soup(words):
    pieces = st.one_of(st.sampled_from(words.split(" ")), st.text(max_size=2))
    return st.lists(pieces, max_size=9).map("".join)


VALUES = {
    "labelSelector": soup("a in notin ( ) , = != ! > < 1 99999999999999999999 / ."),
    "fieldSelector": soup("metadata.name spec.nodeName = == != , \\ a"),
    "shardSelector": soup(
        "shardRange( object.metadata.uid , '0x0000000000000000' '0x10000000000000000' ) ( || ' \\x"
    ),
    "shard": soup("0 1 7 -of- - ٣ 99999999999999999999"),
    "shardBy": soup("uid owner label: a / node"),
    "paused": soup("exclude only mute"),
    "onChange": soup("{ } $ . a [ ] [*] [0] [?(@.a ==1)] =='b')] ' \\ @ @resize -"),
    "coalesce": soup("0 1 . 5 ms s h e9 - µs"),
    "limit": soup("0 1 - + 9999999999"),
    "timeoutSeconds": soup("0 1 - + 9999999999"),
    "resourceVersion": soup("0 1 - 9999999999"),
}


@pytest.mark.parametrize("name", VALUES)
@settings(max_examples=300)
@given(data=st.data(), trailer=soup("& ; % %zz %ff = shard"))
def test_any_parameter_gives_a_working_filter_or_a_400(name, data, trailer):
    raw = urlencode({name: data.draw(VALUES[name])}) + data.draw(st.sampled_from(["", trailer]))
    query = Query(raw)
    try:
        own_parameters(query)
        parse_options(parse_request("GET", "/api/v1/pods", query), query)
        wanted = selection(raw).filter
    except ApiError as refusal:
        assert refusal.code == 400
        assert "A valid form is" in refusal.message
    else:
        event = wanted.event(Change(2, pod("a", 1), pod("a", 2, labels={"a": "1"})))
        assert event is None or event.rv == 2


@given(soup("/ /views /by-uid /shards /0-of-2 /api /apis /v1 /namespaces /watch /pods /.. %2F %"))
@example("api/v1/pods")
@example("views/by-uid/shards/0-of-2/api/v1/pods")
def test_any_path_is_understood_or_refused(path):
    try:
        prefix, rest = split_prefix(f"/{path}")
        views = BUILT_IN_VIEWS
        viewpoint = find_viewpoint(prefix, views, views, SelectorLimits()) if prefix else None
    except ApiError as refusal:
        assert refusal.code in (400, 503)
        assert path.startswith("views/") and not path.startswith("views/by-uid/shards/0-of-2/")
    else:
        assert viewpoint is None or viewpoint.shard
        assert parse_request("GET", rest, Query("")).verb in ("get", "list", "watch", "proxy")


@given(soup(f"{JSON} {PROTOBUF} */* , ; q= nan 0.5 as=Table g=meta.k8s.io v=v1 ="), st.booleans())
def test_any_accept_header_is_negotiated(accept, watch):
    choose = partial(negotiate, watch=watch, protobuf=False, must_write=True)
    chosen = choose(accept)
    assert chosen is None or chosen.encoding == JSON
    # Whatever else a header holds, JSON is found when it is on offer, first or last.
    assert choose(f"{JSON},{accept}").encoding == choose(f"{accept},{JSON}").encoding == JSON


@pytest.mark.parametrize(
    ("accept", "expected"),
    [
        ("", Format(JSON, Shape.OBJECT)),
        ("*/*", Format(JSON, Shape.OBJECT)),
        (f"{PROTOBUF}, {JSON}", Format(PROTOBUF, Shape.OBJECT)),
        (f"{PROTOBUF};q=0.5, {JSON}", Format(JSON, Shape.OBJECT)),
        (f"*/*, {PROTOBUF}", Format(PROTOBUF, Shape.OBJECT)),
        (f"{JSON};as=Table;g=meta.k8s.io;v=v1beta1,{JSON}", Format(JSON, Shape.TABLE, "v1beta1")),
        (f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1", Format(JSON, Shape.METADATA)),
        (f"{JSON};as=Nothing;g=meta.k8s.io;v=v1", None),
        ("text/html", None),
    ],
)
def test_the_clients_best_format_is_chosen(accept, expected):
    assert negotiate(accept, watch=False, protobuf=True, must_write=True) == expected


@given(st.binary(max_size=40), st.sampled_from([b"", b"k8s\0", b'{"metadata":']))
@example(b'{"name":"a"}}', b'{"metadata":')
def test_any_lease_body_is_read_or_a_400(tail, head):
    for content_type in (JSON, PROTOBUF):
        try:
            read_lease(head + tail, content_type)
            copy = as_copy(head + tail, content_type, Copy("a", "new", {}, {}))
        except ApiError as refusal:
            assert refusal.code == 400
            assert (content_type, head + tail) != (JSON, b'{"metadata":{"name":"a"}}')
        else:
            name = name_in(copy, content_type)
            assert name == "new" or name_in(head + tail, content_type) != "a"


@pytest.mark.parametrize("name", OWN_PARAMETERS)
def test_the_form_that_an_error_shows_is_valid(name):
    wanted = selection(f"{name}={OWN_PARAMETERS[name]}")
    assert wanted != selection("")


DOCUMENT = {
    "metadata": {"labels": {"a.b/c": "dotted", "名": "any script"}},
    "items": [{"type": "Ready", "n": 1, "on": True}, {"type": "Other", "n": 2, "on": 1}, {}],
}


@pytest.mark.parametrize(
    ("path", "values"),
    [
        ("metadata.labels['a.b/c']", ["dotted"]),
        ("{.metadata.labels.a\\.b/c}", ["dotted"]),
        ("$.metadata.labels.名", ["any script"]),
        (".items[*].n", [1, 2]),
        ("items[1].n", [2]),
        ("items[-3].n", [1]),
        ("items[9].n", []),
        ('items[?(@.type=="Ready")].n', [1]),
        ("items[?( @.type != 'Ready' )].n", [2]),
        ("items[?(@.on==true)].n", [1]),
        ("metadata.labels.absent.deeper", []),
    ],
)
def test_paths_find_their_values(path, values):
    assert JsonPath.parse(path).values(DOCUMENT) == values


@pytest.mark.parametrize(
    ("path", "complaint"),
    [
        ("status..phase", "at character 7"),
        ("items[0:2]", "at character 6"),
        ("{.items[?(@.n>1)]}", "at character 8"),
        ("", "at character 1"),
        ("a" * 513, "512 characters"),
        (".a" * 33, "32 steps"),
    ],
)
def test_a_bad_path_is_refused_at_its_place(path, complaint):
    with pytest.raises(ValueError, match=complaint):
        JsonPath.parse(path)


def test_durations_and_sizes():
    assert [parse_duration(text) for text in ("500ms", "1m30s", ".5h")] == [0.5, 90, 1800]
    assert [parse_size(text) for text in ("64Mi", "1.5k", "7")] == [2**26, 1500, 7]
    for text in ("5", "-1s", "1 s", "1d", "1e3s"):
        with pytest.raises(ValueError, match="is not a duration"):
            parse_duration(text)
