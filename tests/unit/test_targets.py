"""The verdict that a benchmark prints after a figure."""

import pytest

from benchmarks import targets


@pytest.mark.parametrize(
    ("figures", "at_most", "at_least"),
    [
        ((1.5, 1.4, 1.6), "met", "MISSED"),
        ((2,), "met", "met"),
        ((1.9, 1.8, 2.1), "met (borderline)", "MISSED (borderline)"),
        ((2.5, 2.4, 2.6), "MISSED", "met"),
    ],
)
def test_a_figure_is_judged_with_its_spread(figures, at_most, at_least):
    assert targets.at_most(2, *figures) == f" Target: at most 2, {at_most}."
    assert targets.at_least(2, *figures) == f" Target: at least 2, {at_least}."
