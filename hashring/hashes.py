"""The two 64-bit hashes that place an object in the hash space."""

import mmh3

_FNV_OFFSET_BASIS = 0xCBF29CE484222325
_FNV_PRIME = 0x100000001B3
_LOW_64_BITS = 2**64 - 1


def fnv1a64(data: bytes) -> int:
    """Return the 64-bit FNV-1a hash, which KEP-5866 prescribes."""
    value = _FNV_OFFSET_BASIS
    for byte in data:
        value = ((value ^ byte) * _FNV_PRIME) & _LOW_64_BITS
    return value


def hash_uid(uid: str) -> int:
    """Hash a UID as a KEP-5866 API server does."""
    return fnv1a64(uid.encode())


def hash_name(name: str) -> int:
    """Hash a namespace, object name, node name or label value, by MurmurHash3.

    FNV-1a barely moves its high bits for a change in the last characters, so it would put
    names such as ``tenant-0`` to ``tenant-99`` nearly all in one range.
    """
    return mmh3.hash64(name.encode(), signed=False)[0]
