"""The one exception."""


class Error(Exception):
    """A failure, in the command's words: what went wrong, and what to do about it."""

    __module__ = "strehl"

    def __init__(self, message: str, help: str | None = None) -> None:
        super().__init__(message, help)
        self.message = message
        self.help = help

    def __str__(self) -> str:
        return f"{self.message}\n  help: {self.help}" if self.help else self.message
