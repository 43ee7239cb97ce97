"""What the user of the command or an estimator asks for."""

from dataclasses import dataclass
from typing import Any

from widthwise.core.checks import as_choice, as_count, as_number
from widthwise.core.errors import InvalidInput
from widthwise.networks.activations import NAMES, usual_name
from widthwise.networks.algorithms import GradientFlow
from widthwise.networks.mlp import MLP, ShapedMLP, Width
from widthwise.routes.route import as_demand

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

    @property
    def is_limit(self) -> bool:
        """Whether the answer is that of infinite width, which needs no route."""
        return self.network().width is None and self.method != "large-depth"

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
