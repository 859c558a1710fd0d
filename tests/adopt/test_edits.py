from copy import deepcopy

import pytest

from proxy.adopt.edits import difference, edited, undone, with_undo
from proxy.adopt.injection import Target, inject
from proxy.kube.status import SetupError

TOKEN = {"name": "token", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}
OWN_CA = {"configMap": {"name": "kube-root-ca.crt"}}
FROM_A_FIELD = {"valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}}


def deployment(volumes=(), **container):
    spec = {"containers": [{"name": "main", "image": "app:1", **container}]}
    template = {"metadata": {"labels": {"app": "a"}}, "spec": spec}
    spec |= {"volumes": list(volumes)} if volumes else {}
    named = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "a"}}
    return named | {"spec": {"template": template}}


def injected(old):
    inject(new := deepcopy(old), Target("proxy", 443, "CA"))
    assert edited(old, difference(old, new)) == new != old
    return with_undo(new, "a", difference(new, old))


@pytest.mark.parametrize(
    "old",
    [
        deployment(),
        deployment(env=[{"name": "KUBERNETES_SERVICE_HOST", **FROM_A_FIELD}, {"name": "EMPTY"}]),
        deployment(env=[{"name": "HTTPS_PROXY", "value": "p"}, {"name": "NO_PROXY", "value": "a"}]),
        deployment(env=[{"name": "TWICE", "value": "1"}, {"name": "TWICE", "value": "2"}]),
        deployment(
            [{"name": "tmp", "emptyDir": {}}], volumeMounts=[{"name": "tmp", "mountPath": "/"}]
        ),
        deployment([{"name": "token", "projected": {"sources": [OWN_CA]}}], volumeMounts=[TOKEN]),
    ],
)
def test_an_injection_is_undone_exactly(old):
    assert undone(injected(old), "a") == old


def test_later_changes_are_kept():
    new = injected(deployment())
    [container] = new["spec"]["template"]["spec"]["containers"]
    container["image"] = "app:2"
    container["env"].insert(1, added := {"name": "NEW", "value": "1"})
    assert undone(new, "a") == deployment(image="app:2", env=[added])


def test_a_damaged_record_is_named():
    new = injected(deployment())
    new["metadata"]["annotations"]["shardwatch.io/undo"] = '{"a": 1}'
    with pytest.raises(SetupError, match=r"Deployment a: its annotation \S+ is damaged"):
        undone(new, "a")
