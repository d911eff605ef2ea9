from tests.triggers.support import trusted  # noqa: F401
