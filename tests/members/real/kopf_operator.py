"""An ordinary kopf operator, for `kopf run`. Its handler prints each call, and signs the status."""

import json
import os

import kopf

PARCELS = ("members.example.com", "v1", "parcels")


@kopf.on.create(*PARCELS)
@kopf.on.update(*PARCELS)
@kopf.on.delete(*PARCELS)
async def handle(name, spec, reason, **_):
    print(json.dumps([str(reason), name, spec["round"]]), flush=True)
    return {"round": spec["round"], "by": os.environ["HOSTNAME"]}
