"""The package's one exception."""

import enum


class Code(enum.IntEnum):
    """TensorFlow's status codes."""

    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15


class Error(Exception):
    """A fault in a model, in its input, or in running it.

    Attributes:
        code: The status code that TensorFlow gives this fault.
        message: The text, without the code.
        row: The index of the table's row that is at fault, if one is.
    """

    __module__ = "tfgraph"

    def __init__(self, code: int, message: str, row: int | None = None) -> None:
        super().__init__(code, message, row)
        self.code = Code(code)
        self.message = message
        self.row = row

    def __str__(self) -> str:
        return f"{self.code.name}: {self.message}"
