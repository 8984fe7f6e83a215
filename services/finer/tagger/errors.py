"""A request that is answered with a status."""

import grpc

from finer_core.errors import FinerError

RETRY_AFTER_MS = 200


class RequestError(FinerError):
    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code

    @property
    def trailers(self) -> tuple[tuple[str, str], ...]:
        overloaded = self.code == grpc.StatusCode.RESOURCE_EXHAUSTED
        return (("grpc-retry-pushback-ms", str(RETRY_AFTER_MS)),) if overloaded else ()
