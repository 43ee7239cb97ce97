import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import widthwise as ww
from widthwise.core.accuracy import Error, probe_rows
from widthwise.core.quotes import Quote
from widthwise.core.results import Fit
from widthwise.routes.choice import answer
from widthwise.routes.route import Remedy, Route, as_demand


class Made(Fit):
    _moments = None


class Offer(Route):
    """It quotes `error`, and reaches `reached`; None is a failure."""

    def __init__(self, kind, work, error, reached=0.0, needed=math.inf):
        self.kind, self.method, self.asked = kind, f"{kind} {work}", False
        self._quote = Quote(self.method, work, Error(error, error), needed)
        self._reached = error if reached == 0 else reached

    def quote(self):
        self.asked = True
        return self._quote

    def fit(self):
        if self._reached is None:
            raise ww.OutOfRange("It diverged.")
        fit = Made(np.zeros((1, 1)), np.zeros(1))
        fit.method, fit.error = self.method, Error(self._reached, self._reached)
        return fit

    def remedies(self):
        return [Remedy("a width of 64", 64)] * (self.kind == "theory")


def chosen(*offers, tolerance=None, budget=60):
    return answer("auto", [Offer(*each) for each in offers], as_demand(tolerance, budget)).method


def test_quick_theory_is_taken_without_asking_real_networks():
    routes = [Offer("theory", 15, 0.09), Offer("networks", 1, 0.01)]
    fit = answer("auto", routes, as_demand(None, 60))
    assert fit.method == "theory 15" and not routes[1].asked
    assert [quote.note for quote in fit.considered] == ["chosen", "not needed"]


@pytest.mark.parametrize(
    ("offers", "method"),
    [
        ([("theory", 40, 0.05), ("networks", 30, 0.1), ("networks", 50, 0.01)], "networks 30"),
        ([("theory", 40, 0.05), ("networks", 50, 0.1), ("infinite", 0, 0.01)], "theory 40"),
        ([("theory", 1, 0.11), ("networks", 60, 0.2), ("infinite", 0, 0.1)], "infinite 0"),
        ([("theory", 1, 0.24), ("networks", 60, 0.2), ("infinite", 0, 0.3)], "networks 60"),
        (
            [("networks", 1, 0.1, None), ("networks", 2, 0.1, 0.2), ("networks", 3, 0.1)],
            "networks 3",
        ),
        ([("networks", 1, 0.1, 0.2), ("networks", 2, 0.1, 0.3)], "networks 1"),
    ],
)
def test_the_order_of_preference(offers, method):
    assert chosen(*offers) == method


def test_a_tolerance_that_was_given_does_not_give_way():
    offers = ("theory", 1, 0.3), ("networks", 60, 0.2, 0.0, 240)
    with pytest.raises(
        ww.OutOfRange, match=r"reach 0.2.*tolerance=0.31?, budget=360, or a"
    ) as caught:
        chosen(*offers, tolerance=0.1)
    assert caught.value.width == 64


def test_without_a_budget_only_theory_answers():
    with pytest.raises(ww.OutOfRange, match="by theory alone"):
        chosen(("theory", 1, 0.3), ("networks", 0, 0.01), ("infinite", 0, 0.01), budget=0)


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["theory", "networks", "infinite"]),
            st.integers(0, 60),
            st.floats(0.01, 0.5),
        ),
        min_size=1,
        max_size=4,
    )
)
def test_an_answer_is_as_good_as_was_to_be_had(offers):
    best = min(error for *_, error in offers)
    try:
        fit = answer("auto", [Offer(*each) for each in offers], as_demand(None, 60))
    except ww.OutOfRange:
        assert best > 0.25
    else:
        assert fit.error.worst <= max(best, 0.1) <= 0.25


@pytest.mark.parametrize("shape", [(16, 1), (1, 3), (40, 2), (30, 4, 4, 2)])
def test_probes_lie_near_the_rows_but_not_on_them(shape):
    x = np.random.default_rng(0).integers(4, size=shape) + 0.0
    probes = probe_rows(x)
    distances = np.abs(probes[:, None] - x).reshape(len(probes), len(x), -1).max(axis=2).min(axis=1)
    assert probes.shape == (128, *shape[1:]) and distances.min() > 0 and np.median(distances) < 5
