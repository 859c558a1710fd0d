"""Running a kubeconfig's `exec` credential plugin, by client-go's protocol."""

import asyncio
import base64
import logging
import math
import os
import shutil
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from typing import Any

import msgspec
import orjson

from proxy.config.document import YAML_ERRORS
from proxy.kube import kube_yaml
from proxy.kube.status import SetupError
from proxy.upstream.identity import Identity, bearer
from proxy.upstream.kubeconfig import without_nulls
from proxy.upstream.kubeconfig_model import Cluster, Plugin

_API_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")
_LONGEST_RUN_SECONDS = 300
"""Long enough for a person to type a device code into a browser."""
_MAX_OUTPUT_BYTES = 2**20

_messages = logging.getLogger("credential_plugin")
"""--log-level does not apply to it, as the plugin may be waiting for the user."""


class _Status(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: str = ""


class _ExecCredential(msgspec.Struct, rename="camel"):
    api_version: str = ""
    status: _Status = msgspec.field(default_factory=_Status)


async def run_plugin(plugin: Plugin, cluster: Cluster) -> Identity:
    try:
        if plugin.api_version not in _API_VERSIONS:
            raise SetupError(f"needs the apiVersion {' or '.join(_API_VERSIONS)}")
        return _parse_output(await _run(plugin, cluster), plugin.api_version)
    except SetupError as problem:
        raise SetupError(f"the `exec` plugin {plugin.command!r} {problem}") from None


async def _run(plugin: Plugin, cluster: Cluster) -> bytes:
    # As in Go, a PATH in the plugin's `env` plays no part in finding it.
    if not (program := shutil.which(plugin.command)):
        hint = " ".join(plugin.install_hint.split())
        raise SetupError("was not found, or is not executable" + (hint and f". {hint}"))
    interactive = _is_interactive(plugin)
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster)
    request = {"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}
    environment = os.environ | {each.name: each.value for each in plugin.env}
    try:
        async with _visible_stderr() as stderr, asyncio.timeout(_LONGEST_RUN_SECONDS):
            process = await asyncio.create_subprocess_exec(
                program,
                *plugin.args,
                env=environment | {"KUBERNETES_EXEC_INFO": orjson.dumps(request).decode()},
                stdin=None if interactive else asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=stderr,
            )
            return await _output(process)
    except TimeoutError:
        raise SetupError(f"did not finish in {_LONGEST_RUN_SECONDS} s") from None
    except (OSError, ValueError, orjson.JSONEncodeError) as problem:
        raise SetupError(f"cannot be run: {problem}") from None


async def _output(process: asyncio.subprocess.Process) -> bytes:
    assert process.stdout
    try:
        await process.stdout.readexactly(_MAX_OUTPUT_BYTES + 1)
    except asyncio.IncompleteReadError as whole:
        if status := await process.wait():
            raise SetupError(f"failed with exit status {status}") from None
        return whole.partial
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    raise SetupError(f"printed more than {_MAX_OUTPUT_BYTES} bytes")


def _is_interactive(plugin: Plugin) -> bool:
    if plugin.interactive_mode not in ("", "Never", "IfAvailable", "Always"):
        raise SetupError("needs the interactiveMode Never, IfAvailable or Always")
    if plugin.interactive_mode == "Always" and not os.isatty(0):
        raise SetupError("has `interactiveMode: Always`, and standard input is not a terminal")
    return plugin.interactive_mode != "Never" and os.isatty(0)


def _cluster_info(cluster: Cluster) -> dict[str, Any]:
    inline = msgspec.structs.replace(
        cluster,
        certificate_authority="",
        certificate_authority_data=base64.b64encode(cluster.read_authorities()).decode(),
        extensions=[],
    )
    return {**msgspec.to_builtins(inline), "config": cluster.plugin_config}


@asynccontextmanager
async def _visible_stderr() -> AsyncIterator[int | None]:
    """Give the plugin the terminal if there is one. Else log its words, so the log stays JSON."""
    if os.isatty(2):
        yield None
        return
    reading, writing = os.pipe()

    def log_messages() -> None:
        with os.fdopen(reading, "rb", buffering=0) as pipe:
            while text := pipe.read(2**16):  # Not by lines: a prompt has no line break.
                _messages.warning("credential plugin: %s", text.decode(errors="replace").strip())

    reader = threading.Thread(target=log_messages, daemon=True)
    reader.start()
    try:
        yield writing
    finally:
        os.close(writing)
        # A browser that the plugin has started can hold the pipe open for hours.
        await asyncio.to_thread(reader.join, 0.5)


def _parse_output(output: bytes, api_version: str) -> Identity:
    """No message quotes the output, which is a secret."""
    try:
        document = next(kube_yaml.load_all(output), None)  # client-go accepts YAML here too.
        credential = msgspec.convert(without_nulls(document), _ExecCredential)
    except msgspec.ValidationError as problem:
        raise SetupError(f"printed no ExecCredential: {problem}") from None
    except YAML_ERRORS:
        raise SetupError("printed no ExecCredential: its output is not JSON") from None
    if credential.api_version != api_version:
        raise SetupError(f"printed the apiVersion {credential.api_version!r}, not {api_version!r}")
    status = credential.status
    certificate, key = status.client_certificate_data.encode(), status.client_key_data.encode()
    if bool(certificate) != bool(key):
        raise SetupError("printed only one of clientCertificateData and clientKeyData")
    if not (status.token or key):
        raise SetupError("printed neither a token nor a certificate in its `status`")
    key_pair = (certificate, key) if key else None
    return Identity(bearer(status.token), key_pair, _parse_expiry(status.expiration_timestamp))


def _parse_expiry(timestamp: str) -> float:
    if not timestamp or timestamp.startswith("0001-"):  # Go's zero time means that there is none.
        return math.inf
    try:
        return datetime.fromisoformat(timestamp).timestamp()
    except ValueError:
        raise SetupError(
            f"printed an expirationTimestamp, {timestamp!r}, that is no time"
        ) from None
