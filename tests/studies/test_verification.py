import pytest

import widthwise as ww
from tests.cases import load, network_of
from tests.simulate import plain
from widthwise.studies.verification import verify

LINEAR = load("deep_linear")[0]


def test_exact_theory_agrees_and_infinite_width_does_not(seed):
    """The rows share one scale, so 1 verdict in 100 is wrong by chance. Two of three must agree."""
    problem, options = plain.data_of(LINEAR), {"noise": LINEAR["noise"], "samples": 2000}
    results = (verify(network_of(LINEAR), *problem, seed=seed + run, **options) for run in range(3))
    agreeing = (result for result in results if result.gap("finite").agrees)
    _, result = next(agreeing), next(agreeing)
    assert result.gap("infinite").variance_in_se > 5 and "infinite width does not" in repr(result)
    assert set(result.seconds) == {"infinite", "finite", "real"}


def test_guided_networks_are_checked_where_there_is_no_theory(seed):
    case = next(case for case in load("trained_ensembles") if case["activation"] == "relu")
    result = verify(network_of(case), *plain.data_of(case), samples=600, seed=seed)
    assert (result.finite.method, result.real.method) == ("guided", "simulated")
    assert result.gap("infinite").variance > 0.03


@pytest.mark.parametrize(
    ("width", "options"),
    [(None, {}), (8, {"method": "infinite"}), (8, {"noise": 1, "algorithm": ww.GradientFlow()})],
)
def test_bad_input(width, options):
    with pytest.raises(ww.InvalidInput):
        verify(ww.MLP(1, width), *plain.data_of(LINEAR), **options)


def test_a_job_of_hours_is_refused_at_once():
    with pytest.raises(ww.OutOfRange, match="number of samples"):
        verify(ww.MLP(3, 2048), *plain.table(300))
