"""`shardwatch serve` with the certificate that it keeps itself, before any server at all."""

from contextlib import contextmanager
from types import SimpleNamespace

from proxy.sandbox.process import Process, answers, free_port
from tests.support.commands import SHARDWATCH


@contextmanager
def serving(kubeconfig, state_directory):
    port, metrics_port = free_port(), free_port()
    flags = [f"--kubeconfig={kubeconfig}", f"--state-dir={state_directory}"]
    flags += [f"--listen=127.0.0.1:{port}", f"--metrics-listen=127.0.0.1:{metrics_port}"]
    log = kubeconfig.with_name(f"serve-{port}.log")
    process = Process(
        [*SHARDWATCH, "serve", *flags], log, ready=lambda: answers(metrics_port, "/readyz")
    )
    try:
        process.start()
        url, ca_file = f"https://127.0.0.1:{port}", state_directory / "serving/tls.crt"
        yield SimpleNamespace(port=port, url=url, ca_file=ca_file, process=process)
    finally:
        process.kill()
