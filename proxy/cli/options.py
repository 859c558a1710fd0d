"""Flags that several commands share, and how every flag gets its variable."""

import resource
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from proxy.kube.status import SetupError

T = TypeVar("T")


def flag(name: str, description: str, **settings: Any) -> Any:
    """Declare `--some-flag`, which SHARDWATCH_SOME_FLAG can set too."""
    variable = "SHARDWATCH_" + name.upper().replace("-", "_")
    return typer.Option(f"--{name}", help=description, envvar=variable, **settings)


def parsed(name: str, parse: Callable[[str], T], text: str) -> T:
    try:
        return parse(text)
    except ValueError as problem:
        raise SetupError(f"--{name}: {problem}") from None


def examples(*commands: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  {command}" for command in commands)


def allow_many_open_files() -> None:
    """Each watcher is a socket, and the soft limit on open files is often 1,024."""
    with suppress(ValueError, OSError):
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


Kubeconfig = Annotated[
    Path | None,
    flag("kubeconfig", "Else KUBECONFIG, the Pod's ServiceAccount, or ~/.kube/config."),
]
ContextName = Annotated[
    str | None, flag("context", "The kubeconfig's context, if not the current.")
]
ConfigFile = Annotated[
    Path | None, flag("config", "Views, pause rules, cache settings and limits.")
]
StateDirectory = Annotated[
    Path | None,
    flag("state-dir", "Where the proxy's own certificate is kept. Else ~/.local/state/shardwatch."),
]
ProxyAuthority = Annotated[
    Path | None,
    flag("certificate-authority", "The CA of the proxy's certificate. Else that in --state-dir."),
]
