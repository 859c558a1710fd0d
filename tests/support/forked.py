"""Starting proxies by forking a process that has imported them.

The tests start hundreds, and each would spend 0.6 s of CPU on imports. The tests of the commands
start it as a user does.
"""

import multiprocessing
import os
import sys
import threading
from multiprocessing.connection import wait

from proxy.cli.main import main

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([__name__, "proxy.server.app"])
_ONE_AT_A_TIME = threading.Lock()
"""Any thread that starts a process also collects the exit statuses of the others."""


def fork_instead(process):
    """Make a sandbox `Process` of `python -m proxy ...` start this way."""
    process.launch = _Child


class _Child:
    def __init__(self, command, log, environment):
        self._process = _FORKS.Process(target=_run, args=(command[3:], log, environment))
        with _ONE_AT_A_TIME:
            self._process.start()
        self.pid, self.kill, self.terminate = (
            getattr(self._process, name) for name in ("pid", "kill", "terminate")
        )

    def poll(self):
        with _ONE_AT_A_TIME:
            return self._process.exitcode

    def wait(self, timeout=None):
        wait([self._process.sentinel], timeout)
        return self.poll()


def _run(arguments, log, environment):
    with log.open("ab") as output:
        os.dup2(output.fileno(), sys.stdout.fileno())
        os.dup2(output.fileno(), sys.stderr.fileno())
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[1:] = arguments
    main()
