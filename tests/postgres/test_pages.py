"""The pages and their links, on PostgreSQL."""

from tests.web.conftest import prompt_notices, served  # noqa: F401
from tests.web.test_access import (  # noqa: F401
    test_a_link_outlasts_a_pause_and_a_quit_but_not_a_cancel,
    test_neither_a_link_nor_its_key_is_in_an_export_or_a_report,
    test_the_pages_need_a_token_and_one_that_only_reads_changes_nothing,
)
