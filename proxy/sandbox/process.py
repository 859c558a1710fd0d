"""A server that runs as a child process, with its output in a file."""

import http.client
import socket
import ssl
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path

from proxy.kube.status import SetupError

_START_SECONDS = 120
_STOP_SECONDS = 30

_reservations: list[socket.socket] = []


def free_port() -> int:
    """Reserve a port until this process ends, so that no other takes it while its server is down.

    Linux lets a server with SO_REUSEADDR listen beside a socket that is only bound.
    """
    _reservations.append(reservation := socket.socket())
    reservation.bind(("127.0.0.1", 0))
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return int(reservation.getsockname()[1])


def answers(port: int, path: str, *, ca_file: Path | None = None, token: str = "") -> bool:
    """Tell whether a server on loopback answers 200."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    if ca_file:
        tls = ssl.create_default_context(cafile=ca_file)
        connection = http.client.HTTPSConnection("127.0.0.1", port, timeout=5, context=tls)
    with suppress(OSError, http.client.HTTPException), closing(connection):
        connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
        return connection.getresponse().status == 200
    return False


def _launch(
    command: list[str], log: Path, environment: Mapping[str, str] | None
) -> subprocess.Popen[bytes]:
    with log.open("ab") as output:
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment
        )


class Process:
    def __init__(
        self,
        command: Sequence[str | Path],
        log: Path,
        *,
        ready: Callable[[], bool] = lambda: True,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.command = [str(part) for part in command]
        self.log = log
        self.launch = _launch
        self._ready = ready
        self._environment = environment
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        if not self._child:
            raise RuntimeError(f"{self.log.stem} has not been started")
        return self._child.pid

    @property
    def running(self) -> bool:
        return bool(self._child and self._child.poll() is None)

    def start(self) -> None:
        """Start the process, or start it again, and wait until it is ready."""
        self._child = self.launch(self.command, self.log, self._environment)
        deadline = time.monotonic() + _START_SECONDS
        while not self._ready():
            if not self.running or time.monotonic() > deadline:
                self.kill()
                last_lines = "\n".join(self.log.read_text(errors="replace").splitlines()[-10:])
                raise SetupError(f"{self.log.stem} did not start. Its log ends:\n{last_lines}")
            time.sleep(0.05)

    def terminate(self) -> int | None:
        """Send SIGTERM, and return the exit status."""
        if not self._child:
            return None
        self._child.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(_STOP_SECONDS)
        self.kill()
        return self._child.poll()

    def kill(self) -> None:
        if self._child:
            self._child.kill()
            self._child.wait()
