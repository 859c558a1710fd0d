"""A warning for an `onChange` path that no object has, which is most likely misspelt.

Such a watch is valid, and would drop every update without a word.

Only objects that the request's namespace and selectors match are looked at. The caller was
authorized for exactly those, so the warning tells it nothing about any others.
"""

from math import ceil

from proxy.cache.store import Store
from proxy.filters.changes import OnChange
from proxy.filters.filter import Filter
from proxy.filters.jsonpath import JsonPath
from proxy.filters.outline import Outline
from proxy.kube.record import Record
from proxy.upstream.memo import Memo
from proxy.waiting import give_way

_SAMPLE_OBJECTS, _SAMPLE_BYTES = 2000, 8 * 2**20
_SELECTED_A_TURN, _DECODED_A_TURN = 2000, 16
_PATHS_NAMED, _LONGEST_NAME = 3, 120
_REMEMBER_SECONDS = 10
"""Long enough for the shards of one controller, which start together, to share one search."""


class PathWarnings:
    """The warnings about one feed's objects."""

    def __init__(self) -> None:
        self._searches = Memo[list[str]](lifetime=lambda _: _REMEMBER_SECONDS, size=256)

    async def for_watch(self, wanted: Filter, store: Store) -> list[str]:
        """Return the values of the Warning headers to send."""
        on_change = (each for each in wanted.update_filters if isinstance(each, OnChange))
        if not (paths := frozenset(path for each in on_change for path in each.spelt_out)):
            return []
        authorized = wanted.for_api_server()
        # The key is a hash, so that nothing of the caller's text is kept but the short warning.
        return await self._searches.get(
            hash((paths, authorized)), lambda: _search(paths, authorized, store)
        )


async def _search(paths: frozenset[JsonPath], authorized: Filter, store: Store) -> list[str]:
    candidates = store.candidates(authorized)
    selected: list[Record] = []
    size = 0
    for start in range(0, len(candidates), _SELECTED_A_TURN):
        selected += (some := authorized.select(candidates[start : start + _SELECTED_A_TURN]))
        size += sum(record.size for record in some)
        await give_way()
    if not selected:
        return []
    stride = ceil(max(len(selected) / _SAMPLE_OBJECTS, size / _SAMPLE_BYTES))
    outline, missing, read = Outline(paths), list(paths), 0
    for count, record in enumerate(selected[::stride], 1):
        document = outline.read(record)
        if not (missing := [path for path in missing if not path.values(document)]):
            return []
        if (read := read + record.size) > 2 * _SAMPLE_BYTES:  # The sample hit the large ones.
            break
        if not count % _DECODED_A_TURN or record.size > _SAMPLE_BYTES / 100:
            await give_way()
    return [_warning(missing, sampled=stride > 1)]


def _warning(missing: list[JsonPath], *, sampled: bool) -> str:
    names = sorted(_printable(str(path.source))[:_LONGEST_NAME] for path in missing)
    listed = ", ".join(names[:_PATHS_NAMED])
    if len(names) > _PATHS_NAMED:
        listed += f" and {len(names) - _PATHS_NAMED} more"
    objects = "a sample of the objects" if sampled else "the objects"
    text = f"onChange: found no {listed} in {objects} that this watch selects; check the spelling"
    quoted = text.replace("\\", "\\\\").replace('"', '\\"')
    return f'299 - "{quoted}"'


def _printable(text: str) -> str:
    return "".join(each if " " <= each <= "~" else ascii(each)[1:-1] for each in text)
