"""Refusals, in the bodies that OpenAI's clients expect."""

from __future__ import annotations

from tilewright.llm._files import Json

_TYPES = {429: "rate_limit_error", 500: "server_error"}


class ApiError(Exception):
    def __init__(
        self, message: str, *, status: int = 400, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.param, self.code = status, param, code

    def body(self) -> Json:
        kind = _TYPES.get(self.status, "invalid_request_error")
        return {
            "error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        }


def shortened(text: str) -> str:
    """For a message that quotes a request."""
    start = text[:80].encode(errors="backslashreplace").decode()  # JSON allows lone surrogates
    return start if len(text) <= 80 else f"{start}…"
