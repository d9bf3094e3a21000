"""Exceptions whose messages are shown to the user."""


class UserError(Exception):
    """Invalid input or an unmet precondition.

    `message` is one line that names the cause. It may be shown in the browser, so it names no command or option:
    those go in `cli_hint`, which only the command line prints.
    """

    def __init__(self, message: str, cli_hint: str = "") -> None:
        super().__init__(message)
        self.cli_hint = cli_hint


class PartialCompletionError(UserError):
    """A long job failed after it had committed some of its changes."""


def format_for_cli(error: BaseException) -> str:
    """Return the message of `error`, followed by the first `cli_hint` in its chain of causes."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, UserError) and cause.cli_hint:
            return f"{error}; {cause.cli_hint}"
        cause = cause.__cause__
    return str(error)
