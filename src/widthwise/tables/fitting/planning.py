"""Settle everything that the user of the command or an estimator leaves open."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from widthwise.bayes.posterior import posterior
from widthwise.core.arrays import Floats
from widthwise.core.checks import as_choice, as_count, as_number
from widthwise.core.errors import InvalidInput
from widthwise.core.results import Fit
from widthwise.networks.activations import NAMES, usual_name
from widthwise.networks.algorithms import GradientFlow
from widthwise.networks.mlp import MLP, ShapedMLP, Width
from widthwise.routes.route import as_demand
from widthwise.tables.fitting.copies import informative_rows
from widthwise.tables.fitting.standardising import Standardised, standardise
from widthwise.tables.fitting.training_time import TimeChoice, choose_time
from widthwise.tables.fitting.tuning import TUNABLE, tune
from widthwise.training.trained import trained

_AT_ANY_WIDTH = ("auto", "infinite", "large-depth")
METHODS = (*_AT_ANY_WIDTH, "resummed", "first-order", "guided", "simulated")


@dataclass(frozen=True)
class Settings:
    """What the user asks for. None means chosen, but for a width, where it means infinite.

    `noise` is in the targets' squared units.
    """

    learning: str = "bayes"
    depth: int | None = None
    width: Width = None
    activation: Any = None
    psi: float | None = None
    eta: float | None = None
    method: str = "auto"
    weight_variance: float | None = None
    bias_variance: float | None = None
    output_scale: float | None = None
    noise: float | None = None
    time: float | None = None
    tolerance: float | None = None
    budget: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        as_choice(self.learning, "learning", ("bayes", "training"))
        as_count(self.seed, "seed", at_least=0)
        if self.noise is not None:
            as_number(self.noise, "noise", at_least=0)
            if self.learning != "bayes":
                raise InvalidInput(
                    "A noise applies only to Bayesian learning; training has a time."
                )
        as_demand(self.tolerance, self.budget or 0)
        as_choice(self.method, "method", METHODS)
        if self.width is None and self.method not in _AT_ANY_WIDTH:
            raise InvalidInput(f"The method {self.method} is for a real network: give it a width.")
        if self.learning != "bayes" and self.method in ("resummed", "large-depth"):
            raise InvalidInput(f"The method {self.method} applies only to Bayesian learning.")
        if isinstance(self.activation, str):
            as_choice(usual_name(self.activation), "activation", (*NAMES, "shaped"))
        if self.time is not None:
            GradientFlow(self.time)
            if self.learning != "training":
                raise InvalidInput("A time applies only when the learning is by training.")
        self.network()

    def network(self) -> MLP:
        """The network before tuning."""
        width = None if self.method == "infinite" else self.width
        scale = 1.0 if self.output_scale is None else self.output_scale
        shaped = self.activation == "shaped"
        listed = len(self.width) if isinstance(self.width, list | tuple) else None
        depth = (listed or (16 if shaped else 2)) if self.depth is None else self.depth
        if shaped:
            if (self.weight_variance, self.bias_variance) != (None, None):
                raise InvalidInput("A shaped network's variances are fixed by its depth and eta.")
            psi = -0.5 if self.psi is None else self.psi
            return ShapedMLP(depth, width, psi, self.eta or 0.0, output_scale=scale)
        if (self.psi, self.eta) != (None, None):
            raise InvalidInput("psi and eta apply only to the shaped activation.")
        return MLP(
            depth,
            width,
            "erf" if self.activation is None else self.activation,
            weight_variance=self.weight_variance,
            bias_variance=self.bias_variance,
            output_scale=scale,
        )


class Plan(NamedTuple):
    """A standardised table with its tuned network and noise; `stop` is None unless it trains."""

    settings: Settings
    data: Standardised
    net: MLP
    noise: float
    stop: TimeChoice | None


def make_plan(settings: Settings, x: Floats, y: Floats, *, shared_scale: bool = False) -> Plan:
    """Standardise, tune by the evidence and, for training, choose the time by cross-validation."""
    # One noise in the targets' own units needs one scale for them all.
    data = standardise(x, y, shared_scale=shared_scale or settings.noise is not None)
    if settings.noise and not data.targets.scale.any():  # a constant has no scale of its own
        data.targets.scale[:] = settings.noise**0.5
    noise = settings.noise and settings.noise / (float(data.targets.scale[0]) or 1.0) ** 2
    net = settings.network()
    choose = [name for name in TUNABLE if getattr(settings, name) is None]
    rows = informative_rows(data.x, data.y)
    net, noise, _ = tune(
        net, data.x[rows], data.y[rows], noise=noise, choose=choose, seed=settings.seed
    )
    stop = None
    if settings.learning == "training":
        stop = choose_time(net, data.x, data.y, time=settings.time, seed=settings.seed)
    return Plan(settings, data, net, noise, stop)


def learn(plan: Plan) -> Fit:
    """The posterior or the trained ensemble, as planned."""
    names = "method", "tolerance", "budget", "seed"
    options = {name: each for name in names if (each := getattr(plan.settings, name)) is not None}
    x, y = plan.data.x, plan.data.y
    if plan.stop is None:
        return posterior(plan.net, x, y, noise=plan.noise, **options)
    return trained(plan.net, x, y, algorithm=GradientFlow(plan.stop.time), **options)
