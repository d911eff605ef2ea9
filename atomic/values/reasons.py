"""Finds the cause inside an error that only wraps it."""


def first_error(error: BaseException) -> BaseException:
    """Return the first error inside nested exception groups."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def reason(error: BaseException) -> str:
    """Return the first message in an error's chain of causes, or else the name of its class.

    httpx2 wraps a failure, such as a bad certificate, in errors that have no message of their own.
    """
    cause: BaseException | None = error
    while cause and not str(cause):
        cause = cause.__cause__ or cause.__context__
    return str(cause or type(error).__name__)
