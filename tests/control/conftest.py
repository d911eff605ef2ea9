import gc

import pytest


@pytest.fixture
def own_heap():
    """Keeps the objects of earlier tests, which may be millions, out of `gc.collect` and `gc.get_objects`."""
    gc.freeze()
    yield
    gc.unfreeze()
