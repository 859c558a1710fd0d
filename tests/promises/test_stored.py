"""A config file, a kept certificate and Leases, as the release wrote them, open whole."""

import asyncio
import base64
import hashlib

import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from proxy.config.load import load_config
from proxy.sandbox.process import answers, free_port
from proxy.sandbox.replica import Replica
from proxy.sandbox.rights import Right
from tests.promises import RELEASES, STORED, stored
from tests.support import objects
from tests.support.client import Client, name
from tests.support.commands import SHARDWATCH, kubectl_for, run, shardwatch, start, stop
from tests.support.waiting import eventually

KEPT_CERTIFICATE = STORED / "kept-certificate.crt"
KEY_FILE_SHA256 = "824d468d48b8a33d9435f825c0061facacd697e40c16f3a77db928ec041088e8"


def worthless_key():
    """The key file of the stored certificate. Its secret is the number 1, so it guards nothing.

    The release made the pair with that number in place of a random one, and with a lifetime from
    2020 to 2120, so that no private key is committed and no clock makes the test fail. 0.2.0
    writes the same files.
    """
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
    key = ec.derive_private_key(1, ec.SECP256R1())
    written = key.private_bytes(pem, form, serialization.NoEncryption())
    assert hashlib.sha256(written).hexdigest() == KEY_FILE_SHA256
    return written


async def test_clients_that_trust_the_kept_certificate_still_connect(
    cluster, stack, tmp_path, namespace
):
    files = {"tls.crt": KEPT_CERTIFICATE.read_bytes(), "tls.key": worthless_key()}
    (kept := tmp_path / "shardwatch/serving").mkdir(parents=True)
    for file, content in files.items():
        (kept / file).write_bytes(content)
    port, metrics_port = free_port(), free_port()
    url = f"https://127.0.0.1:{port}"
    environment = {"KUBECONFIG": cluster.kubeconfig("shardwatch"), "XDG_STATE_HOME": tmp_path}
    flags = f"--listen=127.0.0.1:{port}", f"--metrics-listen=127.0.0.1:{metrics_port}"
    stack.push_async_callback(stop, await start(*SHARDWATCH, "serve", *flags, env=environment))
    await eventually(lambda: answers(metrics_port, "/readyz"))

    async with Client(url, KEPT_CERTIFICATE, cluster.tokens["admin"]) as client:
        assert name(await client.get(f"/api/v1/namespaces/{namespace}")) == namespace
    old = cluster.kubeconfig(server=url)
    old.write_text(old.read_text().replace(str(cluster.ca_file), str(KEPT_CERTIFICATE)))
    assert namespace in (await run(*kubectl_for(cluster, old), "get", "namespaces")).ok
    [new] = yaml.safe_load((await shardwatch("kubeconfig", env=environment)).ok)["clusters"]
    assert base64.b64decode(new["cluster"]["certificate-authority-data"]) == files["tls.crt"]
    assert {file: (kept / file).read_bytes() for file in files} == files


async def test_clients_that_trust_the_ca_in_a_stored_secret_still_connect(
    cluster, stack, direct, namespace, tmp_path
):
    """0.3.0 issued this certificate for the same worthless key, with the same long lifetime."""
    secret = stored("0.3.0", "secret-without-key.json") | {"metadata": {"name": "serving"}}
    secret["stringData"]["tls.key"] = worthless_key().decode()
    before = await direct.create(path := f"/api/v1/namespaces/{namespace}/secrets", secret)
    replica = stack.push(Replica(cluster, "--tls-secret=serving", namespace=namespace))
    cluster.grant(replica.user, {namespace: [Right("", "secrets", "get create patch")]})
    own_files = ("--tls-cert-file=", "--tls-private-key-file=")
    replica.process.command = [e for e in replica.process.command if not e.startswith(own_files)]
    await asyncio.to_thread(replica.process.start)

    (ca_file := tmp_path / "ca.crt").write_text(secret["stringData"]["ca.crt"])
    async with Client(replica.url, ca_file, cluster.tokens["admin"]) as client:
        assert await client.get(f"{path}/serving") == before


async def test_a_config_of_the_first_format_serves_its_views(
    cluster, stack, connect, direct, proxy_namespace
):
    """tests/unit/test_config.py checks each value that is read from the same file."""
    config = (STORED / "config-v1.yaml").read_text()
    replica = stack.push(Replica(cluster, config=config, namespace=proxy_namespace))
    await asyncio.to_thread(replica.process.start)
    namespace = await objects.namespace_in_shard(direct, 1, 2)
    await (pods := objects.pods(direct, namespace)).create("ownerless")
    for prefix, names in [
        ("workloads/shards/0-of-2", []),
        ("workloads/shards/1-of-2", ["ownerless"]),
        ("replicasets/shards/0-of-2", ["ownerless"]),
        ("replicasets/shards/1-of-2", ["ownerless"]),
        ("quiet", ["ownerless"]),
    ]:
        assert (await connect(replica, prefix=f"/views/{prefix}").ask(pods.path)).names == names


@pytest.fixture(params=RELEASES)
async def leases(request, direct, namespace):
    """The gate `leader`, and the Leases of two shards of the view `workloads` that lead."""
    collection = objects.leases(direct, namespace)
    for lease in stored(request.param, "leases.json"):
        await direct.create(collection.path, lease)
    return collection


async def test_shards_that_led_under_the_release_lead_on_and_keep_others_out(
    leases, start_replica, connect, config_maps
):
    views = {"workloads": {"extends": "by-namespace", "leases": [f"{leases.namespace}/leader"]}}
    replica = await start_replica(views=views)
    before = {name(each): each["spec"] for each in await leases.items()}

    rival = connect(replica, prefix="/views/workloads/shards/0-of-3")
    claim = {"metadata": {"name": "leader"}, "spec": before["leader-0-of-2"]}
    assert (await rival.ask(leases.path, method="POST", body=claim)).status == 409
    deposed = await rival.ask(config_maps.path, method="POST", body={"metadata": {"name": "no"}})
    assert deposed.status == 409

    for index in range(2):
        shard = connect(replica, prefix=f"/views/workloads/shards/{index}-of-2")
        own = await shard.get(f"{leases.path}/leader")
        assert own["spec"] == before[f"leader-{index}-of-2"]
        await shard.call("PUT", f"{leases.path}/{name(own)}", own)
        await shard.create(config_maps.path, {"metadata": {"name": f"by-{index}"}})

    # A replica of the release may still be running, and knows its own set by this holder.
    after = {name(each): each["spec"] for each in await leases.items()}
    assert after["leader"].pop("renewTime") != before["leader"].pop("renewTime")
    before["leader"]["leaseDurationSeconds"] = 605  # The gate's margin has grown.
    assert after == before


def test_a_config_with_the_keys_of_members_opens_whole():
    config = load_config(RELEASES["0.2.0"] / "config.yaml")
    restarting, live, fixed = (config.views[each] for each in ("restarting", "live", "fixed"))
    assert live.names("system:serviceaccount:operators:any")
    assert (restarting.takes_members, live.takes_members, fixed.shards) == (True, True, 4)
    members = restarting.members
    assert (members.timeout, members.delay, members.settle) == (20, 60, 0.25)
    assert (config.cache.verify_interval, config.limits.memory_bytes) == (300, 2**30)


@pytest.mark.parametrize("release", ["0.2.0", "0.3.0"])
async def test_a_view_that_a_release_defined_is_not_taken_for_edited(
    release, start_replica, connect, direct, proxy_namespace, config_maps
):
    await direct.create_namespace(proxy_namespace)
    own = objects.leases(direct, proxy_namespace)
    await direct.create(own.path, stored(release, "definition.json"))
    since = await direct.revision()
    await config_maps.create("a", {"colour": "blue"})
    replica = await start_replica(
        views={"blue": {"resources": {"configmaps": {"labelSelector": "colour=blue"}}}}
    )
    watch = await connect(replica, prefix="/views/blue").follow(config_maps.path, since)
    await watch.until(lambda: watch.summary == [("ADDED", "a")])
