"""Runs in a node's PID namespace, and prints how many processes it signalled."""

import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path


def processes():
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            parent = (folder / "stat").read_text().rpartition(")")[2].split()[1]
            name, group = (folder / "comm").read_text().strip(), (folder / "cgroup").read_text()
            yield int(folder.name), int(parent), name, group.replace("_", "-")


def signal_pod(uid, name, with_runtime=False):
    found = [
        (pid, parent)
        for pid, parent, program, group in processes()
        if f"pod{uid}" in group and program != "pause"
    ]
    for pid, parent in found:
        for each in (pid, parent) if with_runtime else (pid,):
            os.kill(each, signal.Signals[f"SIG{name}"])
    return len(found)


def freeze_api_server(seconds):
    found = [pid for pid, _, program, _ in processes() if program == "kube-apiserver"]
    try:
        for pid in found:
            os.kill(pid, signal.SIGSTOP)
        time.sleep(float(seconds) * bool(found))
    finally:
        for pid in found:
            os.kill(pid, signal.SIGCONT)
    return len(found)


if __name__ == "__main__":
    print({"pod": signal_pod, "api-server": freeze_api_server}[sys.argv[1]](*sys.argv[2:]))
