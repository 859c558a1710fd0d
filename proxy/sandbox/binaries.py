"""Finding the control plane's binaries, or installing them once."""

import asyncio
import fcntl
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from proxy.kube.status import SetupError

KUBERNETES = "1.34"
"""Unless `KUBERNETES_VERSION` names another that conda-forge has."""

_NEEDED = ("etcd", "kube-apiserver")


def control_plane() -> Path:
    """Return the folder that holds etcd, kube-apiserver, kubectl and the controllers."""
    version = os.environ.get("KUBERNETES_VERSION")
    if not version and (given := os.environ.get("KUBEBUILDER_ASSETS")):
        if missing := [name for name in _NEEDED if not Path(given, name).is_file()]:
            raise SetupError(f"KUBEBUILDER_ASSETS is {given}, which has no {' or '.join(missing)}")
        return Path(given).absolute()
    if not re.fullmatch(r"1(\.[0-9]+){1,2}", version := (version or KUBERNETES).removeprefix("v")):
        raise SetupError(f"KUBERNETES_VERSION is {version!r}, and must be like {KUBERNETES}")
    packages = (f"kubernetes-server={version}", f"kubernetes-client={version}", "etcd")
    return installed(f"kubernetes-{version}", *packages)


def etcd_reports_progress() -> bool:
    """If not, the API server refuses streaming lists, and its quiet types get no new bookmarks."""
    printed = subprocess.check_output([control_plane() / "etcd", "--version"], text=True)
    major, minor, patch = map(int, printed.split()[2].split("."))
    return (major, minor, patch) >= (3, 5, 13) or (minor == 4 and patch >= 31)


def installed(name: str, *packages: str) -> Path:
    """Return the `bin` folder of conda-forge packages, installing them on first use."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "shardwatch"
    root.mkdir(parents=True, exist_ok=True)
    prefix, done = root / name, root / name / ".complete"
    with (root / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            with ThreadPoolExecutor(1) as thread:  # The caller may have an event loop running.
                thread.submit(asyncio.run, _install(prefix, packages)).result()
            done.touch()
    return prefix / "bin"


async def _install(prefix: Path, packages: tuple[str, ...]) -> None:
    try:
        import rattler
    except ImportError:
        raise SetupError(
            "the sandbox needs etcd and kube-apiserver. Set KUBEBUILDER_ASSETS to a folder that "
            "holds both, or install the `sandbox` extra, which downloads them: in a clone of "
            "shardwatch, run `pip install '.[sandbox]'`"
        ) from None
    print(f"Installing {', '.join(packages)} from conda-forge, once", file=sys.stderr)
    try:
        host = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], packages, virtual_packages=host)
        await rattler.install(records, prefix, show_progress=True)
    except Exception as problem:  # rattler's errors share no base class.
        cause = " ".join(str(problem).split())
        raise SetupError(f"cannot install {', '.join(packages)}: {cause}") from None
