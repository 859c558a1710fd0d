"""Logs: one JSON object a line, so that nothing a client sends can pass for a line or a field."""

import logging
import sys
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime

import orjson

_logger = logging.getLogger("shardwatch")


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = dict(getattr(record, "fields", {}))
        if record.exc_info and record.name == _logger.name:
            fields["traceback"] = self.formatException(record.exc_info)
        elif record.exc_info:
            # aiohttp's parse errors quote the offending header, which may hold a credential.
            fields["error"] = type(record.exc_info[1]).__name__
        start = {"time": datetime.now(UTC), "level": record.levelname.lower()}
        return _encode({**start, "message": record.getMessage(), **fields}).decode()


def configure(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    _logger.setLevel(level.upper())
    # It logs what it then raises, and the caller reports that.
    logging.getLogger("kubernetes_asyncio").setLevel(logging.CRITICAL)
    # It quotes the subprotocols that it does not know, and one may hold a token.
    logging.getLogger("aiohttp.websocket").setLevel(logging.ERROR)


def info(message: str, **fields: object) -> None:
    _logger.info(message, extra={"fields": fields})


def warning(message: str, **fields: object) -> None:
    _logger.warning(message, extra={"fields": fields})


def exception(message: str, **fields: object) -> None:
    _logger.exception(message, extra={"fields": fields})


def logs_requests() -> bool:
    return _logger.isEnabledFor(logging.INFO)


def write_lines(lines: Iterable[dict[str, object]]) -> None:
    """For the access log. `logging` would add a tenth to the cost of a forwarded request."""
    with suppress(OSError):  # A full disk or a closed pipe must not stop the proxy.
        sys.stderr.buffer.write(b"".join([_encode(line) + b"\n" for line in lines]))
        sys.stderr.buffer.flush()


def _encode(line: dict[str, object]) -> bytes:
    try:
        return orjson.dumps(line, default=str)
    except orjson.JSONEncodeError:  # Some text holds bytes that are not UTF-8.
        return orjson.dumps({name: _escaped(value) for name, value in line.items()})


def _escaped(value: object) -> object:
    if isinstance(value, float | datetime) or (isinstance(value, int) and abs(value) < 2**63):
        return value
    return str(value).encode(errors="backslashreplace").decode()
