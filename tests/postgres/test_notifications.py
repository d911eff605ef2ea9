from tests.notifications.conftest import receiver  # noqa: F401
from tests.notifications.test_journal import *  # noqa: F403
