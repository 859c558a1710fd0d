"""Editing a view, and seeing what becomes of its watches."""

from tests.support import objects
from tests.support.client import version


def selecting(selector):
    rule = {"labelSelector": selector}
    return {"resources": {"configmaps": rule, "secrets": rule}}


async def outcome(client, collection, since):
    """Resume a watch. Return the code of the error that ends it, or None if it delivers."""
    watch = await client.follow(collection.path, since)
    written = await collection.create(objects.unique("later"), {"colour": "blue"})
    await watch.until(lambda: watch.error or watch.ended or version(written) in watch.versions)
    await collection.delete(written["metadata"]["name"])
    await watch.close()
    if not (watch.error or version(written) in watch.versions):  # As a client does on a plain end.
        return await outcome(client, collection, since)
    return watch.error and watch.error["code"]


def rewrite(replica, **sections):
    replica.config_file.write_text(str({"apiVersion": "shardwatch/v1"} | sections))
