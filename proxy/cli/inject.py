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

from proxy.adopt.injection import OPT_OUT, Object, Refused, Skipped, Target, identify, inject
from proxy.certificates import LOOPBACK_NAMES, kept_certificate, read_authorities
from proxy.cli.kubeconfig import SERVICE, parse_https_url, warn
from proxy.cli.options import StateDirectory, examples, flag, parsed
from proxy.config import kube_yaml
from proxy.config.document import YAML_ERRORS, yaml_error
from proxy.kube.status import SetupError

EXAMPLES = examples(
    "shardwatch inject --certificate-authority ca.crt operator.yaml | kubectl apply -f -",
    "helm install operator ./chart --post-renderer shardwatch --post-renderer-args inject \\",
    "  --post-renderer-args --certificate-authority=ca.crt",
)

_MAX_INPUT_BYTES = 64 * 2**20
_DOCUMENT_START = re.compile(r"^(?=---(?:\s|\Z))", re.MULTILINE)
_LEADING_COMMENTS = re.compile(r"(?:(?:---)?[ \t]*(?:#.*)?\r?\n)*")


@dataclass(frozen=True, slots=True)
class _Document:
    text: str
    content: Any


def command(
    file: Annotated[
        Path,
        typer.Argument(metavar="[FILE]", help="Manifests in YAML or JSON. - is standard input."),
    ] = Path("-"),
    server: Annotated[str, flag("server", "The proxy's URL, as Pods reach it.")] = SERVICE,
    certificate_authority: Annotated[
        Path | None, flag("certificate-authority", "The CA of the proxy's certificate.")
    ] = None,
    state_dir: StateDirectory = None,
) -> None:
    """Print manifests with their Pods pointed at the proxy."""
    target = _target(server, certificate_authority, state_dir)
    try:
        output = _inject_all(_read(file), target)
    except RecursionError:
        raise SetupError("a manifest is nested too deeply") from None
    sys.stdout.buffer.write(output.encode())


def _inject_all(documents: list[_Document], target: Target) -> str:
    originals = copy.deepcopy([document.content for document in documents])
    manifests = [each for document in documents for each in _manifests(document.content)]
    tokenless_accounts = {
        identify(each)
        for each in manifests
        if each.get("kind") == "ServiceAccount"
        and each.get("automountServiceAccountToken") is False
    }
    for manifest in manifests:
        name = f"{manifest.get('kind')} {'/'.join(filter(None, identify(manifest)))!r}"
        try:
            for warning in inject(manifest, target, tokenless_accounts):
                warn(f"{name}: {warning}")
        except Skipped as reason:
            warn(f"{name} is unchanged: {reason}")
        except Refused as reason:
            raise SetupError(
                f"cannot inject {name}: {reason}. Change that, or leave it out by giving its Pod "
                f"template the annotation {OPT_OUT}: disabled"
            ) from None
    return "".join(
        document.text if document.content == original else _rewritten(document)
        for document, original in zip(documents, originals, strict=True)
    )


def _target(server: str, ca_file: Path | None, state_directory: Path | None) -> Target:
    url = parsed("server", parse_https_url, server)
    if url.path != "/" or url.query_string or url.user:
        raise SetupError(
            "--server: a Pod's in-cluster configuration holds only a host and a port. "
            "To give it a view, list its ServiceAccount in that view's `users`"
        )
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
        raise SetupError(f"cannot read {source}: {problem.strerror}") from None
    except YAML_ERRORS as problem:
        raise yaml_error(source, problem, text) from None


def _documents(text: str) -> Iterator[_Document]:
    line = 0
    for part in _DOCUMENT_START.split(text):
        try:
            content, *others = list(kube_yaml.load_all(part)) or [None]
        except YAML_ERRORS:
            list(kube_yaml.load_all("\n" * line + part))  # This fails with the file's line number.
            raise
        if others:
            raise SetupError(f"the document at line {line + 1} is not ended by a line of ---")
        yield _Document(part, content)
        line += part.count("\n")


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
    """The comments above it stay, such as Helm's `# Source:`. Those inside it are lost."""
    above = _LEADING_COMMENTS.match(document.text)
    start = "---\n" if document.text.startswith("---") else ""
    return ((above and above[0]) or start) + kube_yaml.dump(document.content)
