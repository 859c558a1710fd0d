"""Decoding only a part of an object, and searching only a part of a type."""

import json

from hypothesis import given
from hypothesis import strategies as st

from proxy.cache.store import Store
from proxy.feeds.path_warning import PathWarnings
from proxy.filters.jsonpath import JsonPath
from proxy.filters.outline import Outline
from tests.unit.records import pod, selection

KEYS = ["a", "b", 'q"\n', "é"]
values = st.recursive(
    st.sampled_from([None, True, 1, 1.5, 10**30, "a"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=12,
)
steps = st.sampled_from([*(f"['{key}']" for key in KEYS), "[0]", "[*]", "[?(@.a==1)]"])
paths = st.lists(steps, max_size=4).map(lambda each: JsonPath.parse("spec" + "".join(each)))


@given(values, st.lists(st.lists(paths, min_size=1, max_size=3), min_size=1, max_size=5))
def test_paths_find_in_an_outline_what_they_find_in_the_whole_object(spec, sets):
    record = pod("a", 1, spec=spec)
    whole = json.loads(record.body)
    for some in sets:
        partial = Outline(some).read(record)
        assert [path.values(partial) for path in some] == [path.values(whole) for path in some]


async def test_a_large_type_is_sampled_once_for_all_who_ask(monkeypatch):
    store, searched, find = Store(), [], JsonPath.values
    for number in range(5000):
        store.put(pod(f"p{number}", 1))
    monkeypatch.setattr(JsonPath, "values", lambda *args: searched.append(1) or find(*args))
    warnings = PathWarnings()
    for shard in range(4):
        wanted = selection(f"onChange=status.phaze&shard={shard}-of-4").filter
        [warning] = await warnings.for_watch(wanted, store)
        assert "status.phaze in a sample of" in warning
    assert 1000 < len(searched) <= 2000
    assert await warnings.for_watch(selection("onChange=@resize").filter, store) == []
    assert await warnings.for_watch(selection("onChange=a", "empty").filter, store) == []
