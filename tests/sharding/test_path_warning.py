"""An `onChange` path that no object has gets a Warning header."""

from tests.support import objects


def warnings(watch):
    return watch.headers.getall("Warning", [])


async def test_only_a_path_that_no_object_has_is_named(proxied, fresh_type):
    await fresh_type.create("a")
    await proxied.ask(fresh_type.path, resourceVersion=0)
    last = await fresh_type.create("b", status={"readyReplicas": 1})
    await (await proxied.inform(fresh_type.path)).reach(last)

    assert warnings(await proxied.watch(fresh_type.path, onChange="status.readyReplicas")) == []
    misspelt = await proxied.stream(
        f"{fresh_type.path}?watch=1&onChange=status.readyReplica&onChange=metadata.name"
    )
    assert warnings(misspelt) == [
        '299 - "onChange: found no status.readyReplica in the objects that this watch selects; '
        'check the spelling"'
    ]
    odd = await proxied.watch(fresh_type.path, onChange="spec['a\r\nX-Evil: \"é\\']")
    assert r"""spec['a\\r\\nX-Evil: \"\\xe9\\']""" in warnings(odd)[0]


async def test_the_warning_tells_nothing_about_objects_that_the_caller_may_not_list(
    direct, replica, connect, proxied, config_maps
):
    await direct.create_namespace(other := objects.unique("other"))
    await config_maps.within(other).create("theirs", data={"elsewhere": "x"})
    await config_maps.create("beside", data={"beside": "x"})
    last = await config_maps.create("mine", data={"own": "x"})
    await (await proxied.inform(config_maps.everywhere)).reach(last)
    user, token = await objects.service_account(direct, config_maps.namespace)
    rule = (["watch"], ["configmaps"], {"resourceNames": ["mine"]})
    await objects.grant(direct, user, rule, namespace=config_maps.namespace)

    async def is_warned(client, key, **selectors):
        path = config_maps.path
        return bool(warnings(await client.watch(path, onChange=f"data.{key}", **selectors)))

    keys, tenant = ("own", "beside", "elsewhere", "nowhere"), connect(replica, token)
    assert [await is_warned(proxied, key) for key in keys] == [False, False, True, True]
    seen = [await is_warned(tenant, key, fieldSelector="metadata.name=mine") for key in keys]
    assert seen == [False, True, True, True]
