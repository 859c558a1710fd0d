"""Noticing TLS handshakes that fail, which event loops drop without a word."""

import ssl

from cachetools import TTLCache

from proxy import logs, metrics

_FAILURES = metrics.counter("tls_handshake_failures", "Clients' failed TLS handshakes.", "reason")
_logged_lately: TTLCache[str, bool] = TTLCache(maxsize=64, ttl=60)


class ReportingConnection(ssl.SSLObject):
    """For a context's `sslobject_class`."""

    failure = ""
    """What to report if the connection ends now. One with no ClientHello is only a health check."""

    def greeted(self) -> None:
        self.failure = "abandoned"  # Python's clients send no alert when they distrust us.

    def do_handshake(self) -> None:
        try:
            super().do_handshake()
        except ssl.SSLWantReadError:
            raise
        except ssl.SSLError as problem:
            self.failure = ""
            _report((problem.reason or "other").lower())
            raise
        self.failure = ""

    def __del__(self) -> None:
        if self.failure:
            _report(self.failure)


def _report(reason: str) -> None:
    _FAILURES.labels(reason).inc()
    if reason not in _logged_lately:
        _logged_lately[reason] = True
        logs.warning("a TLS handshake failed; the client may trust another CA", reason=reason)
