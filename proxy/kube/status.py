"""Failures: those a client is told as a Status, and those that stop the program."""

from http import HTTPStatus
from typing import Any, Self

import msgspec


class SetupError(Exception):
    """Something the operator has to mend. The message is the whole report."""


class ApiError(Exception):
    """A failed request, in the shape of a Kubernetes Status."""

    def __init__(
        self, code: int, reason: str, message: str, details: dict[str, Any] | None = None
    ) -> None:
        super().__init__(message)
        self.code = code
        self.reason = reason
        # A message may quote request bytes that are not UTF-8.
        self.message = message.encode(errors="backslashreplace").decode()
        self.details = details or {}
        self.metadata: dict[str, Any] = {}

    @classmethod
    def from_status(cls, body: bytes, code: int = HTTPStatus.INTERNAL_SERVER_ERROR) -> Self:
        """Read the API server's Status, or the plain text that it sends for unknown paths."""
        try:
            status = msgspec.json.decode(body, type=_Status)
        except msgspec.DecodeError:
            return cls(code, "", body[:200].decode(errors="replace").strip())
        error = cls(status.code or code, status.reason, status.message, status.details)
        error.metadata = status.metadata  # An expired page's Status holds a token to go on with.
        return error

    @property
    def retry_after(self) -> int | None:
        return self.details.get("retryAfterSeconds")

    def to_status(self) -> dict[str, Any]:
        status = {
            "kind": "Status",
            "apiVersion": "v1",
            "metadata": self.metadata,
            "status": "Failure",
            "message": self.message,
            "reason": self.reason,
            "code": self.code,
        }
        return status | ({"details": self.details} if self.details else {})


class _Status(msgspec.Struct):
    code: int = 0
    reason: str = ""
    message: str = ""
    details: dict[str, Any] | None = None
    metadata: dict[str, Any] = {}


def bad_request(message: str) -> ApiError:
    return ApiError(400, "BadRequest", message)


def bad_parameter(name: str, problem: object, example: str) -> ApiError:
    return bad_request(f"invalid {name}: {problem}. A valid form is {name}={example}")


def unauthorized() -> ApiError:
    return ApiError(401, "Unauthorized", "Unauthorized")


def forbidden(message: str, details: dict[str, Any] | None = None) -> ApiError:
    return ApiError(403, "Forbidden", message, details)


def not_found(message: str = "the server could not find the requested resource") -> ApiError:
    return ApiError(404, "NotFound", message)


def conflict(message: str) -> ApiError:
    return ApiError(409, "Conflict", message)


def expired(message: str) -> ApiError:
    return ApiError(410, "Expired", message)


def cut_short() -> ApiError:
    """Initial events are not in RV order: resuming after one of them would skip the rest."""
    return expired("the watch ended before its initial events were complete; start it again")


def too_many_requests(message: str) -> ApiError:
    return ApiError(429, "TooManyRequests", message, {"retryAfterSeconds": 1})


def unavailable(message: str) -> ApiError:
    return ApiError(503, "ServiceUnavailable", message, {"retryAfterSeconds": 1})


def too_large_version(wanted: int, current: int) -> ApiError:
    """Reflectors recognise this cause, and start again without a resource version."""
    cause = {"reason": "ResourceVersionTooLarge", "message": "Too large resource version"}
    message = f"Timeout: Too large resource version: {wanted}, current: {current}"
    return ApiError(504, "Timeout", message, {"causes": [cause], "retryAfterSeconds": 1})
