"""The exceptions, whose messages are the command line's."""


class Error(Exception):
    """A join failed. `file` and `line` give the location, if it is known."""

    def __init__(self, message: str, file: str | None = None, line: int | None = None) -> None:
        super().__init__(message)
        self.file = file
        self.line = line


class UsageError(Error):
    """The request is invalid, regardless of the data."""


class DataError(Error):
    """An input contains data that is malformed or not allowed."""


class BudgetError(Error):
    """One indivisible item is too large for the memory budget."""


class FileError(Error):
    """The operating system refused to read or write a file."""


class JoinWarning(UserWarning):
    """An indication that the result of a successful join may not be the intended one."""
