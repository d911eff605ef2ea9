import pytest

import atomic

SQLITE = "atomic.journal.sqlite:SqliteStore"


async def open_with(adapter, options):
    async with atomic.open_runtime(settings={"workflows": {"journal": {"adapter": adapter, "options": options}}}):
        pass


async def test_an_adapter_is_given_its_options(journal):
    await open_with(SQLITE, {"location": str(journal)})
    assert journal.exists()


@pytest.mark.parametrize(
    ("adapter", "options", "complaint"),
    [
        (SQLITE, {}, "missing a required argument: 'location'"),
        (SQLITE, {"location": ":memory:", "clustr": "east"}, "clustr"),
        ("atomic.journal.sqlite", {}, "not a callable"),
    ],
)
async def test_an_adapter_that_cannot_be_called_with_its_options_is_a_mistake_in_the_settings(
    adapter, options, complaint
):
    with pytest.raises(atomic.InvalidConfig, match=complaint):
        await open_with(adapter, options)
