"""Giving up the ownership of fields that belong to whoever installs the operator.

The API server records who last changed each field. Server-side apply, which Helm 4 uses, refuses
to change a field that another manager owns. So once a command has scaled a workload or restored a
field, it removes that field from its own entry in `managedFields`.
"""

from proxy.adopt.api import FIELD_MANAGER, Api
from proxy.adopt.edits import UNDO_ANNOTATION, Object, annotation, edited

_NEVER_OURS = ("f:replicas", "f:strategy")


async def give_up_fields(api: Api, like: Object) -> None:
    if (live := await api.read(like)) and _disowned(live) != live:
        await api.edit(live, _disowned)


def _disowned(manifest: Object) -> Object:
    """An object with no undo record holds no edit of ours, and we then own nothing of it."""
    entries = manifest["metadata"].get("managedFields", [])
    kept = [each for each in entries if each.get("manager") != FIELD_MANAGER]
    if len(kept) == len(entries):
        return manifest
    if annotation(manifest, UNDO_ANNOTATION):
        removals = [(["fieldsV1", "f:spec", field], None) for field in _NEVER_OURS]
        kept = [each if each in kept else edited(each, removals) for each in entries]
    # The API server takes an empty list for "no change", and one empty entry for "none".
    return edited(manifest, [(["metadata", "managedFields"], kept or [{}])])
