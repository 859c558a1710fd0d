"""Asks a proxy for /livez without a pause, until its own standard input closes.

No stall of the proxy's event loop is longer than the longest answer. It prints that time, and the
most CPU that the proxy used during one answer, which leaves out waits for a busy machine.
"""

import select
import sys
import time
from http.client import HTTPConnection

from bench.clocks import cpu_of_process

connection, pid = HTTPConnection(sys.argv[1]), int(sys.argv[2])
longest = most_cpu = 0.0
print(flush=True)
while not select.select([sys.stdin], [], [], 0.005)[0]:
    started, cpu = time.perf_counter(), cpu_of_process(pid)
    connection.request("GET", "/livez")
    connection.getresponse().read()
    longest = max(longest, time.perf_counter() - started)
    most_cpu = max(most_cpu, cpu_of_process(pid) - cpu)
print(longest, most_cpu)
