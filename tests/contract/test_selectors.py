import random

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from proxy.kube.selectable import BUILT_IN_FIELDS
from tests.support import objects
from tests.support.client import version

LABELS = {
    "a": {"app": "web", "size": "3", "example.com/tier": "front"},
    "b": {"app": "db", "size": "10", "in": "notin"},
    "c": {"app": "", "size": "big"},
    "d": {},
}


@pytest.fixture
async def labelled(config_maps, proxied):
    await proxied.ask(config_maps.path, resourceVersion=0)
    for name, labels in LABELS.items():
        last = await config_maps.create(name, labels)
    return version(last)


async def test_label_selectors(config_maps, both, labelled):
    for selector, names in {
        "app": "abc",
        "!app": "d",
        "app=web": "a",
        " app == web , size ": "a",
        "app!=web": "bcd",
        "app=": "c",
        "app in ()": "c",
        "app in (db,)": "bc",
        "app notin (web, db)": "cd",
        "size>3": "b",
        "size<010": "a",
        "in in (notin)": "b",
        "example.com/tier=front": "a",
        " ": "abcd",
    }.items():
        reply = await both.list(config_maps.path, labelSelector=selector, resourceVersion=labelled)
        assert "".join(reply.names) == names, selector


@pytest.mark.parametrize(
    ("parameter", "words"),
    [
        (
            "labelSelector",
            "app|app|size|web|db|3|in|notin| in | notin |=|==|!=|!|(|)|,|,| |>|<|-|é|a/b|\t",
        ),
        (
            "fieldSelector",
            "metadata.name|metadata.name=|metadata.namespace!=|a|b|=|==|!=|,|\\|\\,| |!",
        ),
    ],
)
async def test_random_selectors_are_judged_as_the_api_server_judges_them(
    config_maps, both, labelled, parameter, words
):
    chance, statuses = random.Random(5866), set()
    for _ in range(400):
        selector = "".join(chance.choices(words.split("|"), k=chance.randint(1, 6)))
        options = {parameter: selector, "resourceVersion": labelled}
        ours = await both.proxied.ask(config_maps.path, **options)
        theirs = await both.direct.ask(config_maps.path, **options)
        assert (ours.status, ours.body.get("items")) == (theirs.status, theirs.body.get("items")), (
            selector
        )
        statuses.add(ours.status)
    assert statuses == {200, 400}


def signing_request(cluster):
    builder = x509.CertificateSigningRequestBuilder().subject_name(
        x509.Name.from_rfc4514_string("CN=x")
    )
    pem = builder.sign(cluster.authority.key, hashes.SHA256()).public_bytes(
        serialization.Encoding.PEM
    )
    return {"request": pem, "signerName": "example.com/a", "usages": ["client auth"]}


def samples(cluster):
    """For each resource: its API root, whether it is namespaced, an object, and its status."""
    pod = {"containers": objects.CONTAINERS}
    template = {"metadata": {"labels": {"a": "b"}}, "spec": pod}
    placed = {"nodeName": "n", "restartPolicy": "Never", "schedulerName": "s"}
    placed |= {"serviceAccountName": "sa", "hostNetwork": True}
    return {
        "pods": (
            "/api/v1",
            True,
            {"spec": pod | placed},
            {"phase": "Running", "podIP": "127.0.0.9"},
        ),
        "nodes": ("/api/v1", False, {"spec": {"unschedulable": True}}, None),
        "namespaces": ("/api/v1", False, {}, None),
        "secrets": ("/api/v1", True, {"type": "example.com/a"}, None),
        "services": ("/api/v1", True, {"spec": {"clusterIP": "None"}}, None),
        "replicationcontrollers": (
            "/api/v1",
            True,
            {"spec": {"template": template}},
            {"replicas": 2},
        ),
        "jobs.batch": (
            "/apis/batch/v1",
            True,
            {"spec": {"template": {"spec": pod | {"restartPolicy": "Never"}}}},
            {"succeeded": 2},
        ),
        "certificatesigningrequests.certificates.k8s.io": (
            "/apis/certificates.k8s.io/v1",
            False,
            {"spec": signing_request(cluster)},
            None,
        ),
    }


async def test_every_selectable_field_of_built_in_types(
    cluster, direct, connect, start_replica, both, namespace
):
    both.proxied = connect(await start_replica("--protobuf", cache={"secrets": True}))
    assert BUILT_IN_FIELDS.keys() == samples(cluster).keys()
    for resource, fields in BUILT_IN_FIELDS.items():
        root, namespaced, body, status = samples(cluster)[resource]
        plural, name = resource.partition(".")[0], objects.unique("x")
        things = objects.Collection(direct, root, plural, namespace if namespaced else "")
        created = await things.create(name, {"test": namespace}, **body)
        if status:
            created = await things.set_status(name, **status)
        last = created
        if resource == "pods":
            await objects.pods(direct, namespace).create("plain", {"test": namespace})
            last = await things.set_status("plain", nominatedNodeName="n")
        await both.proxied.ask(things.path, resourceVersion=0)
        for field in fields:
            value = created
            for key in field.path.split("."):
                value = value.get(key, field.zero) if isinstance(value, dict) else value
            value = str(value).lower() if isinstance(value, bool) else value
            for label in field.labels or [field.path]:
                options = {"labelSelector": f"test={namespace}", "resourceVersion": version(last)}
                assert (
                    name
                    in (
                        await both.list(things.path, fieldSelector=f"{label}={value}", **options)
                    ).names
                )
                for other in (f"{label}!={value}", f"{label}=", f"{label}=false", f"{label}=0"):
                    await both.list(things.path, fieldSelector=other, **options)


async def test_selectable_fields_of_a_custom_resource(widgets, both):
    await both.proxied.ask(widgets.path, resourceVersion=0)
    await widgets.create("a", spec={"colour": "красный", "size": 3, "shiny": True})
    await widgets.create("b", spec={"size": 0, "shiny": False})
    last = version(await widgets.create("c"))
    for selector, names in {
        "spec.colour=красный": "a",
        "spec.colour=": "bc",
        "spec.size=0": "b",
        "spec.size=": "c",
        "spec.shiny=false": "b",
        "spec.shiny!=true,spec.size!=0": "c",
        f"metadata.namespace={widgets.namespace},metadata.name!=a": "bc",
    }.items():
        reply = await both.list(widgets.path, fieldSelector=selector, resourceVersion=last)
        assert "".join(reply.names) == names


async def test_a_pod_enters_and_leaves_a_field_selector(pods, both):
    start, node = version(await pods.create("a")), objects.unique("node")
    selector = f"spec.nodeName={node},status.phase!=Succeeded"
    pair = await both.watches(
        pods.everywhere, watch=1, resourceVersion=start, fieldSelector=selector
    )
    await both.direct.create(
        f"{pods.path}/a/binding", {"metadata": {"name": "a"}, "target": {"name": node}}
    )
    await pods.set_status("a", phase="Succeeded")
    await pair.agree_on(("ADDED", "a"), ("DELETED", "a"))


async def test_a_field_that_the_proxy_does_not_know_is_left_to_the_api_server(pods, both):
    await both.list(pods.path, route="forward", fieldSelector="status.podIPs=", resourceVersion=0)
    await both.refusal(
        "/api/v1/nodes", 400, fieldSelector="metadata.namespace=a", resourceVersion=0
    )
