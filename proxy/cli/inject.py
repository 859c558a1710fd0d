"""`shardwatch inject`."""

import copy
import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer
from yarl import URL

from proxy.adopt.injection import (
    OPT_OUT,
    Object,
    Refused,
    Skipped,
    Target,
    identify,
    inject,
    is_workload,
)
from proxy.certificates import LOOPBACK_NAMES, kept_certificate, read_authorities
from proxy.cli.kubeconfig import SERVICE, parse_https_url, warn
from proxy.cli.options import ContextName, Kubeconfig, StateDirectory, examples, flag, parsed
from proxy.config.document import YAML_ERRORS, yaml_error
from proxy.kube import kube_yaml
from proxy.kube.status import SetupError
from proxy.upstream.kubeconfig import find_context

EXAMPLES = examples(
    "shardwatch inject --certificate-authority ca.crt --workload deployment/operator all.yaml",
    "helm install operator ./chart --post-renderer shardwatch --post-renderer-args inject \\",
    "  --post-renderer-args --certificate-authority=ca.crt",
)

_MAX_INPUT_BYTES = 64 * 2**20
_DOCUMENT_START = re.compile(r"^(?=---(?:\s|\Z))", re.MULTILINE)
_LEADING_COMMENTS = re.compile(r"(?:(?:---)?[ \t]*(?:#.*)?\r?\n)*")
_BLANK = re.compile(r"\s*")
_SHORT_KINDS = {
    "cj": "cronjob",
    "dc": "deploymentconfig",
    "deploy": "deployment",
    "ds": "daemonset",
    "po": "pod",
    "rc": "replicationcontroller",
    "rs": "replicaset",
    "sts": "statefulset",
}


@dataclass(frozen=True, slots=True)
class _Document:
    text: str
    content: Any


def command(
    file: Annotated[
        Path,
        typer.Argument(metavar="[FILE]", help="Manifests in YAML or JSON. - is standard input."),
    ] = Path("-"),
    workload: Annotated[
        list[str] | None,
        flag("workload", "Change only this one. May be repeated.", metavar="KIND/NAME"),
    ] = None,
    server: Annotated[str, flag("server", "The proxy's URL, as Pods reach it.")] = SERVICE,
    certificate_authority: Annotated[
        Path | None, flag("certificate-authority", "The CA of the proxy's certificate.")
    ] = None,
    state_dir: StateDirectory = None,
    kubeconfig: Kubeconfig = None,
    context: ContextName = None,
) -> None:
    """Print manifests with their Pods pointed at the proxy.

    The kubeconfig is read only for the cluster's CA, which the Pods go on trusting.
    """
    target = _target(server, certificate_authority, state_dir)
    try:
        documents = _read(file)
        originals = copy.deepcopy([document.content for document in documents])
        manifests = [each for document in documents for each in _manifests(document.content)]
        chosen = _choose(manifests, workload) if workload else manifests
        if any(map(is_workload, chosen)):
            target = _with_cluster_ca(target, kubeconfig, context)
        else:
            warn("the input has no workload" if manifests else "the input is empty")
        _inject_all(chosen, target, manifests, by_name=bool(workload))
        output = "".join(
            document.text if document.content == original else _rewritten(document)
            for document, original in zip(documents, originals, strict=True)
        )
    except RecursionError:
        raise SetupError("a manifest is nested too deeply") from None
    sys.stdout.buffer.write(output.encode())


def _choose(manifests: list[Object], wanted: list[str]) -> list[Object]:
    """Find each KIND/NAME, with the kind spelt in any way that kubectl takes."""
    workloads = {id(each): each for each in manifests if is_workload(each)}
    chosen: dict[int, Object] = {}
    for reference in wanted:
        kind, _, name = reference.partition("/")
        kind = kind.partition(".")[0].lower()
        kind = _SHORT_KINDS.get(kind, kind.removesuffix("s"))
        found = {key: w for key, w in workloads.items() if _reference(w) == f"{kind}/{name}"}
        if not found:
            known = ", ".join(repr(_reference(each)) for each in workloads.values()) or "none"
            raise SetupError(f"--workload: the input has no {reference!r}. Its workloads: {known}")
        chosen |= found
    return list(chosen.values())


def _reference(workload: Object) -> str:
    return f"{workload['kind'].lower()}/{identify(workload)[1]}"


def _inject_all(chosen: list[Object], target: Target, others: list[Object], by_name: bool) -> None:
    outcomes = []
    for manifest in chosen:
        name = f"{manifest.get('kind')} {'/'.join(filter(None, identify(manifest)))!r}"
        before = copy.deepcopy(manifest)
        try:
            for warning in inject(manifest, target, others):
                warn(f"{name}: {warning}")
        except (Skipped, Refused) as reason:
            if by_name:
                raise SetupError(f"cannot inject {name}: {reason}") from None
            if isinstance(reason, Refused):
                raise SetupError(
                    f"cannot inject {name}: {reason}. Change that, name the others with "
                    f"--workload, or give its Pod template the annotation {OPT_OUT}: disabled"
                ) from None
            warn(f"{name} is unchanged: {reason}")
        else:
            if is_workload(manifest):
                outcomes.append(f"{name} {'was already ' * (manifest == before)}injected")
    for outcome in outcomes:
        print(outcome, file=sys.stderr)
    if len(outcomes) > 1 and not by_name:
        warn("each of these now needs the proxy to reach the API; choose with --workload KIND/NAME")


def _with_cluster_ca(target: Target, kubeconfig: Path | None, name: str | None) -> Target:
    """A Pod has one `ca.crt`, and also uses it for kubelets and `kubernetes.default.svc`."""
    try:
        context = find_context(kubeconfig, name)
        try:
            trusting = target.also_trusting(context.cluster.read_authorities())
        except ValueError:
            raise SetupError(f"the context {context.name!r} has no CA in PEM") from None
    except SetupError as problem:
        if kubeconfig or name:
            raise
        warn(
            "unless --certificate-authority holds the cluster's CA too, the Pods will no longer "
            f"trust kubelets or kubernetes.default.svc: {problem}"
        )
        return target
    if trusting != target:
        print(f"the cluster's CA is taken from the context {context.name!r}", file=sys.stderr)
    return trusting


def parse_server(server: str) -> URL:
    url = parsed("server", parse_https_url, server)
    if url.path != "/" or url.query_string or url.user:
        raise SetupError(
            "--server: a Pod's in-cluster configuration holds only a host and a port. "
            "To give it a view, list its ServiceAccount in that view's `users`"
        )
    return url


def _target(server: str, ca_file: Path | None, state_directory: Path | None) -> Target:
    url = parse_server(server)
    if not ca_file and url.host not in LOOPBACK_NAMES:
        raise SetupError(
            f"give --certificate-authority, the CA of {server}. To get the chart's, run: kubectl "
            "-n shardwatch get secret shardwatch -o 'jsonpath={.data.ca\\.crt}' | base64 -d"
        )
    authorities = read_authorities(ca_file or kept_certificate(state_directory).certificate)
    return Target(url.raw_host or "", url.port or 443, authorities.decode())


def _read(file: Path) -> list[_Document]:
    """Split the input where kubectl does, so that a document can be passed on as its own text."""
    piped = str(file) == "-"
    source, text = "standard input" if piped else file, ""
    try:
        with sys.stdin.buffer if piped else file.open("rb") as stream:
            content = stream.read(_MAX_INPUT_BYTES + 1)
        if len(content) > _MAX_INPUT_BYTES:
            raise SetupError(f"{source}: manifests may have {_MAX_INPUT_BYTES} bytes")
        text = content.decode(json.detect_encoding(content))
        return list(_documents(text))
    except OSError as problem:
        hint = "; name a workload with --workload" if re.fullmatch(r"\w+/[-\w]+", str(file)) else ""
        raise SetupError(f"cannot read {source}: {problem.strerror}{hint}") from None
    except YAML_ERRORS as problem:
        raise yaml_error(source, problem, text) from None


def _documents(text: str) -> Iterator[_Document]:
    line = 0
    for part in _DOCUMENT_START.split(text):
        # kubectl ends the last line, which changes the value of a block scalar there.
        ended = part if part.endswith("\n") else f"{part}\n"
        try:
            content, *others = list(kube_yaml.load_all(ended)) or [None]
        except YAML_ERRORS:
            if not (objects := _json_objects(part)):
                list(kube_yaml.load_all("\n" * line + part))  # This fails with the file's line.
                raise
            yield from (_Document(f"---\n{kube_yaml.dump(each)}", each) for each in objects)
        else:
            if others:
                raise SetupError(f"the document at line {line + 1} is not ended by a line of ---")
            yield _Document(part, content)
        line += part.count("\n")


def _json_objects(text: str) -> list[Any]:
    """Read several objects in a row, as `kubectl -o json` prints them, if the text is that."""
    objects: list[Any] = []
    end = 0
    while (start := _BLANK.search(text, end)) and start.end() < len(text):
        try:
            content, end = json.JSONDecoder().raw_decode(text, start.end())
        except json.JSONDecodeError as problem:
            if not objects:
                return []
            raise SetupError(f"the JSON at line {problem.lineno}: {problem.msg}") from None
        if not (objects or isinstance(content, dict)):
            return []
        objects.append(content)
    return objects


def _manifests(content: Any) -> Iterator[Object]:
    if content is None:
        return
    if not isinstance(content, dict):
        raise SetupError("a document of the input is not a Kubernetes object")
    if str(content.get("kind")).endswith("List") and isinstance(content.get("items"), list):
        for item in content["items"]:
            yield from _manifests(item)
    else:
        yield content


def _rewritten(document: _Document) -> str:
    """Comments above the document stay, such as Helm's `# Source:`. Comments inside are lost."""
    above = _LEADING_COMMENTS.match(document.text)
    start = "---\n" if document.text.startswith("---") else ""
    return ((above and above[0]) or start) + kube_yaml.dump(document.content)
