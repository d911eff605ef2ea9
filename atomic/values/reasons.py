"""The cause inside an error that only wraps it."""


def first_error(error: BaseException) -> BaseException:
    """The first error inside nested exception groups."""
    return first_error(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def reason(error: BaseException) -> str:
    """httpx2 wraps a failure, such as a bad certificate, in errors that have no message of their own."""
    link: BaseException | None = error
    while link and not str(link):
        link = link.__cause__ or link.__context__
    return str(link or type(error).__name__)
