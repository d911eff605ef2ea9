from tests.triggers.support import trusted  # noqa: F401
from tests.triggers.test_workers import *  # noqa: F403
