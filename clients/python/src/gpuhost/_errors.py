"""The package's exceptions."""


class Error(Exception):
    """A failure of the daemon, of the connection to it, or of mapping a set.

    ``code`` is one of the protocol's error codes, or one of the client's own: ``"unreachable"``,
    ``"protocol"`` for a reply that makes no sense, ``"mapping"`` or ``"semaphore_failed"``.
    """

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code

    def __str__(self) -> str:
        return str(self.args[1])


class NotFoundError(Error):
    """No set has that name."""


class SemaphoreError(Error):
    """A semaphore will rise no further. Its code is ``"semaphore_failed"``."""
