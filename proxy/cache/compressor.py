"""Compressing the objects of a large type in memory, each on its own, with one zstd dictionary.

Objects of one type share most of their text, so a dictionary shrinks a Pod about tenfold, and
reading it back takes a few microseconds.

The dictionary is made from several tenants' objects, so an object's compressed size depends a
little on what other tenants have stored. That size must therefore never reach a client: only
plain bytes are sent, and all sizes in metrics and in the history's limit are plain sizes. The
process's total memory does reflect it, which is why Secrets are never compressed.
"""

from collections.abc import Sequence

import zstandard

from proxy.kube.record import Record

_LEVEL = 3
_DICTIONARY_BYTES = 64 * 1024
_SAMPLES, _SAMPLE_BYTES = 64, 16 * 1024


class Compressor:
    def __init__(self, examples: Sequence[Record]) -> None:
        dictionary = _trained_on(examples)
        self._compress = zstandard.ZstdCompressor(_LEVEL, dictionary, write_dict_id=False).compress
        self._decompress = zstandard.ZstdDecompressor(dictionary).decompress

    def compress(self, record: Record) -> None:
        """Change how the record stores its bytes, if that saves any. Its `body` stays the same."""
        if not record.decompress and len(compressed := self._compress(record.stored)) < record.size:
            # The library's result keeps a buffer as large as the input, so it is copied.
            record.stored, record.decompress = bytes(memoryview(compressed)), self._decompress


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
