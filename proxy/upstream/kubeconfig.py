"""Finding, reading and merging kubeconfig files, and choosing a context, as kubectl does."""

import os
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal, TypeVar

import msgspec

from proxy.config.document import YAML_ERRORS, suggest, yaml_error
from proxy.kube import kube_yaml
from proxy.kube.status import SetupError
from proxy.upstream.kubeconfig_model import Cluster, Model, User
from proxy.upstream.kubeconfig_model import Context as Context

T = TypeVar("T")

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
MAX_FILE_BYTES = 16 * 2**20

_IN_CLUSTER = "in-cluster"


class _Choice(Model, frozen=True):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _NamedCluster(Model, frozen=True):
    name: str = ""
    cluster: Cluster = Cluster()


class _NamedUser(Model, frozen=True):
    name: str = ""
    user: User = User()


class _NamedContext(Model, frozen=True):
    name: str = ""
    context: _Choice = _Choice()


class _File(Model, frozen=True):
    kind: Literal["Config", ""] = ""
    current_context: str = ""
    clusters: tuple[_NamedCluster, ...] = ()
    users: tuple[_NamedUser, ...] = ()
    contexts: tuple[_NamedContext, ...] = ()


def find_context(kubeconfig: Path | None, name: str | None) -> Context:
    """Look in the given file, else KUBECONFIG, else the Pod's environment, else ~/.kube/config."""
    listed = os.environ.get("KUBECONFIG", "")
    may_use_pod = not kubeconfig and bool(os.environ.get("KUBERNETES_SERVICE_HOST"))
    if kubeconfig:
        files = [kubeconfig]
    elif listed or (may_use_pod and name in (None, _IN_CLUSTER)):
        files = [Path(each) for each in listed.split(os.pathsep) if each]
    else:
        files = [Path.home() / ".kube/config"]
    present = [file for file in files if os.path.exists(file)]  # noqa: PTH110 - It never raises.

    # The first file that names a thing wins, and entries of one name are not merged.
    clusters: dict[str, Cluster] = {}
    users: dict[str, User] = {}
    contexts: dict[str, _Choice] = {}
    for file in present:
        content, directory = _read(file), file.absolute().parent
        name = name or content.current_context
        clusters = {e.name: e.cluster.relative_to(directory) for e in content.clusters} | clusters
        users = {e.name: e.user.relative_to(directory) for e in content.users} | users
        contexts = {e.name: e.context for e in content.contexts} | contexts
    if may_use_pod and name not in contexts and name in (None, "", _IN_CLUSTER):
        return _in_cluster()

    where = ", ".join(map(str, files))
    if not present:
        raise SetupError(f"no kubeconfig at {where}; name one with --kubeconfig or KUBECONFIG")
    if not name:
        raise SetupError(f"the kubeconfig {where} has no current-context; name one with --context")

    def look_up(kind: str, known: dict[str, T], wanted: str) -> T:
        if wanted not in known:
            hint = suggest(wanted, known) if known else f"it has no {kind}s"
            raise SetupError(f"the kubeconfig {where} has no {kind} {wanted!r}; {hint}")
        return known[wanted]

    choice = look_up("context", contexts, name)
    user = look_up("user", users, choice.user) if choice.user else users.get("", User())
    return Context(name, look_up("cluster", clusters, choice.cluster), user, choice.namespace)


def pod_namespace() -> str:
    """The namespace of the Pod in which this process runs, or "" outside a cluster."""
    try:
        return (SERVICE_ACCOUNT / "namespace").read_text().strip()
    except OSError:
        return ""


def service_account_user() -> User:
    return User(token_file=str(SERVICE_ACCOUNT / "token"))


def _in_cluster() -> Context:
    # Imported here because it takes half a second, which only a Pod need pay.
    from kubernetes_asyncio.config import ConfigException
    from kubernetes_asyncio.config.incluster_config import InClusterConfigLoader

    user = service_account_user()
    environment = {"KUBERNETES_SERVICE_PORT": "443", **os.environ}
    loader = InClusterConfigLoader(
        user.token_file, str(SERVICE_ACCOUNT / "ca.crt"), False, environment
    )
    found: Any = SimpleNamespace(api_key={})
    try:
        loader.load_and_set(found)
    except (ConfigException, OSError) as problem:
        raise SetupError(f"cannot use the ServiceAccount in {SERVICE_ACCOUNT}: {problem}") from None
    cluster = Cluster(server=found.host, certificate_authority=found.ssl_ca_cert)
    return Context(_IN_CLUSTER, cluster, user)


def _read(file: Path) -> _File:
    text = b""
    try:
        text = _read_bytes(file) if file.is_file() else _read_pipe(file)
        document: Any = next(filter(None, kube_yaml.load_all(text)), {})
        content = msgspec.convert(without_nulls(document), _File)
    except OSError as problem:
        raise SetupError(f"cannot read the kubeconfig {file}: {problem.strerror}") from None
    except msgspec.ValidationError as problem:
        hint = "; put the value in quotes" if "Expected `str`" in str(problem) else ""
        raise SetupError(f"{file} is not a kubeconfig: {problem}{hint}") from None
    except YAML_ERRORS as problem:
        raise yaml_error(file, problem, text.decode(errors="replace")) from None
    for key in ("clusters", "users", "contexts"):
        seen = set()
        for entry in getattr(content, key):
            if entry.name in seen:
                raise SetupError(f"the kubeconfig {file} has two {key} named {entry.name!r}")
            seen.add(entry.name)
    return content


def _read_bytes(file: Path) -> bytes:
    with file.open("rb") as stream:
        if len(content := stream.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
            raise SetupError(f"{file}: a kubeconfig may have {MAX_FILE_BYTES} bytes")
    return content


_read_pipe = cache(_read_bytes)
"""A pipe, as in `--kubeconfig <(vault read ...)`, can be read only once."""


def without_nulls(value: Any, key: str = "") -> Any:
    """Go reads null as an empty value. An extension belongs to another program, and is kept."""
    if key == "extension":
        return value
    if isinstance(value, dict):
        return {name: without_nulls(each, name) for name, each in value.items() if each is not None}
    if isinstance(value, list):
        empty = "" if key in ("args", "as-groups") else {}
        return [empty if each is None else without_nulls(each) for each in value]
    return value
