import asyncio

import kubernetes
import kubernetes_asyncio
import pytest


@pytest.fixture
async def kubeconfig(kubeconfig_for, config_maps):
    await config_maps.create("sky", {"colour": "blue"}, data={"name": "空"})
    await config_maps.create("rose", {"colour": "red"})
    return str(await kubeconfig_for("--view=blue"))


async def test_kubernetes_asyncio(kubeconfig, namespace):
    async with await kubernetes_asyncio.config.new_client_from_config(kubeconfig) as connection:
        api = kubernetes_asyncio.client.CoreV1Api(connection)
        listed = await api.list_namespaced_config_map(namespace)
        assert [each.data for each in listed.items] == [{"name": "空"}]
        await api.delete_namespaced_config_map("sky", namespace)
        async with kubernetes_asyncio.watch.Watch().stream(
            api.list_namespaced_config_map,
            namespace,
            resource_version=listed.metadata.resource_version,
            allow_watch_bookmarks=True,
        ) as events:
            event = await anext(each async for each in events if each["type"] != "BOOKMARK")
            assert (event["type"], event["object"].metadata.name) == ("DELETED", "sky")
            assert (await anext(events))["type"] == "BOOKMARK"


async def test_the_official_client(kubeconfig, namespace, fresh_type):
    def use():
        with kubernetes.config.new_client_from_config(kubeconfig) as connection:
            api = kubernetes.client.CoreV1Api(connection)
            assert [each.data for each in api.list_namespaced_config_map(namespace).items] == [
                {"name": "空"}
            ]
            event = next(kubernetes.watch.Watch().stream(api.list_namespaced_config_map, namespace))
            assert (event["type"], event["object"].metadata.name) == ("ADDED", "sky")
            custom = kubernetes.client.CustomObjectsApi(connection).list_cluster_custom_object
            too_old = kubernetes.watch.Watch().stream(
                custom, "example.com", "v1", fresh_type.plural, resource_version="1"
            )
            with pytest.raises(kubernetes.client.ApiException, match="Expired"):
                next(too_old)

    await asyncio.to_thread(use)


async def test_both_clients_read_a_streaming_list(kubeconfig, namespace, needs_new_etcd):
    options = {
        "send_initial_events": True,
        "resource_version_match": "NotOlderThan",
        "allow_watch_bookmarks": True,
    }

    def first_two_types():
        with kubernetes.config.new_client_from_config(kubeconfig) as connection:
            read = kubernetes.client.CoreV1Api(connection).list_namespaced_config_map
            events = kubernetes.watch.Watch().stream(read, namespace, **options)
            return [next(events)["type"], next(events)["type"]]

    assert await asyncio.to_thread(first_two_types) == ["ADDED", "BOOKMARK"]
    async with await kubernetes_asyncio.config.new_client_from_config(kubeconfig) as connection:
        read = kubernetes_asyncio.client.CoreV1Api(connection).list_namespaced_config_map
        async with kubernetes_asyncio.watch.Watch().stream(read, namespace, **options) as events:
            assert (await anext(events))["object"].data == {"name": "空"}
            assert (await anext(events))["type"] == "BOOKMARK"  # This is a second gzip member.
            assert events.resp.headers["Content-Encoding"] == "gzip"
