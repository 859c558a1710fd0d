"""Logs: one JSON object a line, so that nothing a client sends can pass for a line or a field."""

import json
import logging
from datetime import UTC, datetime

_logger = logging.getLogger("shardwatch")


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info and record.name == _logger.name:
            line["traceback"] = self.formatException(record.exc_info)
        elif record.exc_info:
            # aiohttp's parse errors quote the offending header, which may hold a credential.
            line["error"] = type(record.exc_info[1]).__name__
        return json.dumps(line, default=str)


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
