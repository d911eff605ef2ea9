import gc

import pytest

from atomic.system.garbage import LEAST, MOST, fewer_collections


@pytest.fixture(autouse=True)
def default_threshold():
    before = gc.get_threshold()
    gc.collect(0)  # The tests collect only the young objects, and a whole test session has millions of old ones.
    gc.set_threshold(700)
    yield
    gc.set_threshold(*before)


def test_collections_grow_rarer_until_one_finds_much_garbage():
    with fewer_collections():
        for _ in range(5):
            gc.collect(0)
        assert gc.get_threshold()[0] == MOST
        for _ in range(MOST // 5):
            (cycle := []).append(cycle)
        gc.collect(0)
        assert gc.get_threshold()[0] == LEAST
    assert gc.get_threshold()[0] == 700


def test_a_programs_own_threshold_is_kept():
    with fewer_collections():
        gc.set_threshold(900)
        with fewer_collections():
            gc.collect(0)
            assert gc.get_threshold()[0] == 900
    assert gc.get_threshold()[0] == 900
