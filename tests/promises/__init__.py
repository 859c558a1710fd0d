"""What users rely on: programs written against a release, and what they stored with it.

The files in tests/stored were written by release 0.1.0, or describe it. They are never edited to
make a test pass.
"""

from pathlib import Path

import orjson

STORED = Path(__file__).parents[1] / "stored"


def stored(name):
    return orjson.loads((STORED / name).read_bytes())
