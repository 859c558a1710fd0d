"""Enough of a kubelet to start a program with the variables and files that a Pod's spec describes.

Clients look for their token at a fixed path, so each program gets a mount namespace of its own.
"""

import re
import shutil
import subprocess

import pytest

_ISOLATED = ("unshare", "--map-root-user", "--mount")
_MOUNT = 'mount -t tmpfs none /var/run; mkdir -p "$2"; mount --bind "$1" "$2"; shift 2; exec "$@"'


def in_pod(pod, token, directory):
    """Return the start of a command line, and its environment, for the Pod's first container."""
    if not shutil.which("unshare") or subprocess.run([*_ISOLATED, "true"]).returncode:
        pytest.skip("this machine does not let a process have its own mounts")
    container = pod["spec"]["containers"][0]
    [mount] = container["volumeMounts"]
    [volume] = [each for each in pod["spec"]["volumes"] if each["name"] == mount["name"]]
    (files := directory / "volume").mkdir()
    for source in volume["projected"]["sources"]:
        [(kind, settings)] = source.items()
        if kind == "serviceAccountToken":
            (files / settings["path"]).write_text(token)
            continue
        if kind == "configMap":
            assert settings["optional"]
            continue
        assert kind == "downwardAPI"
        for item in settings["items"]:
            value = pod
            for key in re.findall(r"[^.\[\]']+", item["fieldRef"]["fieldPath"]):
                value = value[key]
            (files / item["path"]).write_text(value)
    environment = {each["name"]: each["value"] for each in container["env"]} | {"HOME": directory}
    return (*_ISOLATED, "sh", "-ec", _MOUNT, "sh", files, mount["mountPath"]), environment
