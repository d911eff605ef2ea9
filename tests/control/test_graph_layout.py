import itertools

from hypothesis import given
from hypothesis import strategies as st

from atomic.control.graph_layout import lay_out


@st.composite
def graphs(draw):
    parents = {}
    for number in range(draw(st.integers(1, 18))):
        earlier = st.lists(st.sampled_from(list(parents)), max_size=3, unique=True) if parents else st.just([])
        parents[f"s{number}"] = tuple(draw(earlier))
    return parents


widths = st.sampled_from([40, 80, 160, 400])


@given(graphs(), widths)
def test_every_step_has_its_own_place_below_its_parents(parents, width):
    layout = lay_out(parents, width)
    places = layout.places
    assert places.keys() == parents.keys()
    for a, b in itertools.combinations(places.values(), 2):
        assert a.x + a.width <= b.x or b.x + b.width <= a.x or a.y + a.height <= b.y or b.y + b.height <= a.y
    for step, place in places.items():
        assert layout.left <= place.x <= layout.right - place.width and place.y + place.height <= layout.height
        assert all(places[parent].y + places[parent].height < place.y for parent in parents[step])


@given(graphs(), widths)
def test_following_the_wires_up_from_a_card_finds_its_parents_and_no_other(parents, width):
    bands = lay_out(parents, width).bands

    def under(band, x):
        return next(
            unit for unit in band.units if unit.x <= x < unit.x + unit.width and (unit.steps or unit.middle == x)
        )

    def above(layer, unit):
        wires = [wire for wire in bands[layer].wires if any(under(bands[layer], x) is unit for x in wire.targets)]
        sources = [under(bands[layer - 1], x) for wire in wires for x in wire.sources]
        return {found for source in sources for found in ([source] if source.steps else above(layer - 1, source))}

    unit_of = {step: unit for band in bands for unit in band.units for step in unit.steps}
    for unit in unit_of.values():
        assert above(unit.layer, unit) == {unit_of[parent] for step in unit.steps for parent in parents[step]}


@given(graphs(), widths)
def test_wires_meet_only_where_they_cross(parents, width):
    for band in lay_out(parents, width).bands:
        for one, other in itertools.combinations(band.wires, 2):
            mine, theirs = one.sources + one.targets, other.sources + other.targets
            assert not set(mine) & set(theirs)
            assert one.row != other.row or max(mine) < min(theirs) or max(theirs) < min(mine)


@given(graphs(), widths)
def test_the_rows_near_a_point_have_the_step_under_it_and_the_nearest_above_and_below(parents, width):
    layout = lay_out(parents, width)
    tops = {step: place.y for step, place in layout.places.items()}
    for y in range(-1, layout.height + 1):
        above = max((top for top in tops.values() if top < y), default=None)
        below = min((top for top in tops.values() if top > y), default=None)
        under = {step for step, place in layout.places.items() if place.holds(place.x, y)}
        assert set(layout.steps_near(y)) >= under | {step for step, top in tops.items() if top in (above, below)}


@given(st.integers(40, 200))
def test_a_fan_out_of_500_fits_the_width(width):
    fan = {f"item-{number}": ("start",) for number in range(500)}
    layout = lay_out({"start": (), **fan, "join": tuple(fan)}, width)
    assert layout.right - layout.left <= width
    assert layout.toward("start", 0, 1) in fan
    assert layout.toward("item-499", 0, 1) == "join"


def test_two_parallel_steps_are_cards_side_by_side_at_40_columns():
    layout = lay_out({"start": (), "a": ("start",), "b": ("start",)}, 40)
    assert [unit.steps for unit in layout.bands[1].units] == [["a"], ["b"]]
    assert layout.right - layout.left <= 40
    assert layout.places["start"].width > layout.places["a"].width
