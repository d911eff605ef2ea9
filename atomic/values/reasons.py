"""Why a connection failed."""


def reason(error: BaseException) -> str:
    """httpx2 wraps a failure, such as a bad certificate, in errors that have no message of their own."""
    link: BaseException | None = error
    while link and not str(link):
        link = link.__cause__ or link.__context__
    return str(link or type(error).__name__)
