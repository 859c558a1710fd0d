"""What users rely on: programs written against a release, and what they stored with it.

The files in tests/stored were written by release 0.1.0, or describe it. Each later release has a
folder there. The files are never edited to make a test pass.
"""

from pathlib import Path

import orjson
import pytest

STORED = Path(__file__).parents[1] / "stored"
RELEASES = {"0.1.0": STORED, "0.2.0": STORED / "0.2.0", "0.3.0": STORED / "0.3.0"}


def stored(release, name):
    return orjson.loads((RELEASES[release] / name).read_bytes())


def entries(name, section, but=None):
    """For `parametrize`: each release's keys and values in one section of a file."""
    return [
        pytest.param(key, value, id=f"{release} {key}")
        for release in RELEASES
        for key, value in stored(release, name)[section].items()
        if key != but
    ]
