"""Work, counted in nominal core-seconds, so that a budget gives the same answer on any machine."""

from widthwise.core.errors import OutOfRange
from widthwise.networks.algorithms import Algorithm, GradientDescent, GradientFlow
from widthwise.networks.mlp import MLP
from widthwise.simulate.layers import finite_widths, parameter_count

# One core of a 2020s server, in float64. float32 takes half as long.
_SECONDS_A_FLOP = 1 / 30e9
_SECONDS_A_NUMBER = 3e-9
_SECONDS_A_LAYER = 15e-6


def nominal_seconds(flops: float, numbers: float, layers: int) -> float:
    """The time for matrix products, for passes over arrays, and for starting each operation."""
    return flops * _SECONDS_A_FLOP + numbers * _SECONDS_A_NUMBER + layers * _SECONDS_A_LAYER


def training_step_work(
    net: MLP, rows: int, features: int, outputs: int, algorithm: Algorithm
) -> float:
    """One step of one network, in float64."""
    parameters, neurons = parameter_count(net, features, outputs), sum(finite_widths(net))
    if isinstance(algorithm, GradientDescent):
        return nominal_seconds(6 * rows * parameters, parameters + 6 * rows * neurons, net.depth)
    size = rows * outputs
    factorising = (2 if isinstance(algorithm, GradientFlow) else 40) * size**3
    flops = (8 * rows + 2 * size) * parameters + 2 * (size**2 + rows**2) * neurons + factorising
    numbers = 4 * parameters + (10 * rows + 2 * size) * neurons + (8 + net.depth) * size**2
    return nominal_seconds(flops, numbers, 2 * net.depth + 4)


def require_budget(job: str, work: float, budget: float) -> None:
    if work > budget:
        raise OutOfRange(
            f"{job} would take about {work:,.0f} core-seconds, and the budget is {budget:,.0f}: "
            "call the simulator yourself without one, or use fewer rows."
        )
