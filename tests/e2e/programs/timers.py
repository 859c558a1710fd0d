"""An ordinary kopf operator, with a timer for each object and no leader election."""

import json
import os
import time
from pathlib import Path

import kopf


@kopf.timer("", "v1", "configmaps", labels={"worked-on": "yes"}, interval=0.5)
async def work(namespace, **_):
    with Path(os.environ["JOURNAL"]).open("a") as journal:
        journal.write(json.dumps([time.time(), os.environ["HOSTNAME"], "work", namespace]) + "\n")
