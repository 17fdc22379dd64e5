"""The one exception."""


class Error(Exception):
    """A failure, in the command's words: what went wrong, and what to do about it.

    `kind` is for programs: `input`, `io`, `device`, `engine`, `busy`, `refused`,
    `no-loop`, `damaged` or `interrupted`. A later version may add more.
    """

    __module__ = "strehl"

    def __init__(
        self, message: str, help: str | None = None, kind: str = "input"
    ) -> None:
        super().__init__(message, help)
        self.message = message
        self.help = help
        self.kind = kind

    def __str__(self) -> str:
        return f"{self.message}\n  help: {self.help}" if self.help else self.message
