import pytest

import widthwise as ww
from tests.cases import load, network_of
from tests.simulate import plain
from widthwise.studies.verification import verify

LINEAR = load("deep_linear")[0]


def test_exact_theory_agrees_and_infinite_width_does_not():
    result = verify(network_of(LINEAR), *plain.data_of(LINEAR), noise=LINEAR["noise"], samples=4000)
    assert result.gap("finite").agrees and result.gap("infinite").variance_in_se > 5
    assert "infinite width does not" in repr(result)
    assert set(result.seconds) == {"infinite", "finite", "real"}


def test_real_networks_never_stand_in_for_theory():
    case = next(case for case in load("trained_ensembles") if case["activation"] == "relu")
    result = verify(network_of(case), *plain.data_of(case), samples=600)
    assert result.finite is None and result.refusal in result.verdict()
    assert "budget" not in result.verdict()
    assert result.real.method == "simulated" and result.gap("infinite").variance > 0.03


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
