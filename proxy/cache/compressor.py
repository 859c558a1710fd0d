"""Compressing the objects of a large type in memory, each on its own, with one zstd dictionary.

Objects of one type share most of their text, so a dictionary shrinks a Pod about tenfold, and
reading it back takes a few microseconds.

The dictionary is made from several tenants' objects, so an object's compressed size depends a
little on what other tenants have stored. That size must therefore never reach a client: only
plain bytes are sent, and all sizes in metrics and in the history's limit are plain sizes. The
process's total memory does reflect it, which is why Secrets are never compressed.
"""

from collections.abc import Sequence
from typing import Any

import zstandard

from proxy.kube.record import Record

_LEVEL = 3
_DICTIONARY_BYTES = 64 * 1024
_SAMPLES, _SAMPLE_BYTES = 64, 16 * 1024
_SHARED_STRINGS, _LONGEST_SHARED = 16_384, 320


class Compressor:
    def __init__(self, examples: Sequence[Record]) -> None:
        dictionary = _trained_on(examples)
        self._compress = zstandard.ZstdCompressor(_LEVEL, dictionary, write_dict_id=False).compress
        self._decompress = zstandard.ZstdDecompressor(dictionary).decompress
        self._strings: dict[str, str] = {}
        self._last_labels: dict[str, str] = {}

    def compress(self, record: Record) -> None:
        """Make a record smaller in place. Its `body` and its values read the same afterwards."""
        if record.decompress:
            return
        self._share_values(record)
        if len(compressed := self._compress(record.stored)) < record.size:
            # The library's result keeps a buffer as large as the input, so it is copied.
            record.stored, record.decompress = bytes(memoryview(compressed)), self._decompress

    def _share_values(self, record: Record) -> None:
        """Keep one copy of the strings that many objects have. They outweigh the compressed bytes.

        `sys.intern` is not used, as Python 3.12 never frees what it interns.
        """
        if len(self._strings) > _SHARED_STRINGS:
            self._strings.clear()
        share = self._strings.setdefault
        if record.labels != self._last_labels:  # Neighbours are often replicas of one workload.
            self._last_labels = {share(k, k): share(v, v) for k, v in record.labels.items()}
        record.labels = self._last_labels
        record.namespace = share(record.namespace, record.namespace)
        values: list[Any] = [
            share(each, each) if type(each) is str and len(each) < _LONGEST_SHARED else each
            for each in (record.owner, *record.fields)
        ]
        record.owner, record.fields = values[0], tuple(values[1:])


def _trained_on(examples: Sequence[Record]) -> zstandard.ZstdCompressionDict | None:
    """Train on a small sample with fixed parameters, which takes about 5 ms."""
    spread = examples[:: len(examples) // _SAMPLES + 1]
    samples: list[bytes | bytearray | memoryview] = [each.body[:_SAMPLE_BYTES] for each in spread]
    try:
        dictionary = zstandard.train_dictionary(
            _DICTIONARY_BYTES, samples, k=1024, d=8, f=16, steps=1, split_point=1, level=_LEVEL
        )
    except zstandard.ZstdError:  # A few very large objects give too few samples, and need none.
        return None
    dictionary.precompute_compress(level=_LEVEL)
    return dictionary
