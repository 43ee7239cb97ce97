"""The networks: frozen descriptions that theory and simulators both read."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from widthwise.core.checks import as_count, as_number
from widthwise.core.errors import InvalidInput
from widthwise.core.limits import MAX_DEPTH
from widthwise.networks.activations import LINEAR, Activation, Cubic, Elementwise, as_activation
from widthwise.networks.criticality import default_variances

Width = int | Sequence[int] | None


@dataclass(frozen=True, init=False)
class Network:
    """What every network has, with all defaults filled in.

    A layer is sqrt(weight_variance / fan_in) W h + sqrt(bias_variance) b, with standard normal W
    and b; the readout too. `phi` is the activation as a function.
    """

    depth: int
    width: int | tuple[int, ...] | None
    phi: Activation = dataclasses.field(init=False)
    weight_variance: float
    bias_variance: float
    weight_rate: float
    bias_rate: float
    residual: float
    output_scale: float
    _arguments: dict[str, Any] = dataclasses.field(init=False, compare=False)

    @property
    def widths(self) -> tuple[int, ...] | None:
        """The width of each hidden layer, or None at infinite width."""
        return (self.width,) * self.depth if isinstance(self.width, int) else self.width

    @property
    def is_deep_linear(self) -> bool:
        """Whether the network is a bare product of weight matrices."""
        return self.phi == LINEAR and self.bias_variance == 0 and self.residual == 0

    def left_open(self, name: str) -> bool:
        """Whether this argument was left to its default."""
        return self._arguments.get(name, 0) is None

    def replace(self, **changes: Any) -> Self:
        """A copy with some arguments changed. What was left to its default is worked out anew."""
        return type(self)(**(self._arguments | changes))

    def __repr__(self) -> str:
        defaults = type(self).__init__.__kwdefaults__ or {}
        shown = [name for name, value in self._arguments.items() if value != defaults.get(name)]
        arguments = ", ".join(f"{name}={_brief(getattr(self, name))}" for name in shown)
        return f"{type(self).__name__}({arguments})"

    def _set(self, **attributes: Any) -> None:
        self.__dict__.update(attributes)

    def _set_shape(self, depth: int, width: Width) -> None:
        if as_count(depth, "depth") > MAX_DEPTH:
            raise InvalidInput(f"depth must be at most {MAX_DEPTH:,}, not {depth:,}.")
        self._set(depth=int(depth), width=_as_width(width, depth))
        self._arguments["width"] = self.width  # not the caller's list, which may change


class MLP(Network):
    """A fully connected network.

    Args:
        depth: The number of hidden layers.
        width: One width, or one for each hidden layer. Left out, it is infinite.
        activation: A name, `LeakyReLU(slope)`, or any smooth JAX function.
        weight_variance, bias_variance: By default the activation's `critical_point`. Without one,
            no biases, and weights that map a preactivation variance of 1 to itself.
        weight_rate, bias_rate: The learning-rate scales of the NTK's two terms. By default the two
            variances, which is plain gradient descent on W and b.
        residual: The multiple of a hidden layer's preactivation that is added to the next one's.
            The default variances ignore it; `critical_point` has those that allow for it.
        output_scale: Multiplies the output.
    """

    activation: str | Elementwise

    def __init__(
        self,
        depth: int,
        width: Width = None,
        activation: str | Elementwise = "erf",
        *,
        weight_variance: float | None = None,
        bias_variance: float | None = None,
        weight_rate: float | None = None,
        bias_rate: float | None = None,
        residual: float = 0.0,
        output_scale: float = 1.0,
    ) -> None:
        self._set(_arguments=_given(locals()))
        self._set_shape(depth, width)
        phi = as_activation(activation)
        if weight_variance is None:
            weight_variance, _ = default_variances(phi)
        if bias_variance is None:
            _, bias_variance = default_variances(phi)
        weight_rate = weight_variance if weight_rate is None else weight_rate
        bias_rate = bias_variance if bias_rate is None else bias_rate
        self._set(
            activation=activation,
            phi=phi,
            weight_variance=as_number(weight_variance, "weight_variance", at_least=0),
            bias_variance=as_number(bias_variance, "bias_variance", at_least=0),
            weight_rate=as_number(weight_rate, "weight_rate", at_least=0),
            bias_rate=as_number(bias_rate, "bias_rate", at_least=0),
            residual=as_number(residual, "residual"),
            output_scale=as_number(output_scale, "output_scale", above=0),
        )
        if self.residual and len(set(self.widths or ())) > 1:
            raise InvalidInput(f"residual connections need equal widths, not {self.width}.")


class ShapedMLP(Network):
    """A network that stays non-degenerate at any depth L (Hanin and Zlokapa).

    Its activation is z + psi z^3 / (3 L), its weight variance 1 + 2 eta / L, and it has no biases.
    The other arguments are those of `MLP`.
    """

    psi: float
    eta: float

    def __init__(
        self,
        depth: int,
        width: Width = None,
        psi: float = 0.0,
        eta: float = 0.0,
        *,
        weight_rate: float | None = None,
        bias_rate: float = 0.0,
        output_scale: float = 1.0,
    ) -> None:
        self._set(_arguments=_given(locals()))
        self._set_shape(depth, width)
        psi, eta = as_number(psi, "psi"), as_number(eta, "eta")
        if (weight_variance := 1 + 2 * eta / self.depth) <= 0:
            raise InvalidInput(
                f"eta must be above {-self.depth / 2:g}, not {eta:g}, "
                "for the weight variance 1 + 2 eta / depth to be positive."
            )
        weight_rate = weight_variance if weight_rate is None else weight_rate
        self._set(
            psi=psi,
            eta=eta,
            phi=Cubic(psi / (3 * self.depth)) if psi else LINEAR,
            weight_variance=weight_variance,
            bias_variance=0.0,
            weight_rate=as_number(weight_rate, "weight_rate", at_least=0),
            bias_rate=as_number(bias_rate, "bias_rate", at_least=0),
            residual=0.0,
            output_scale=as_number(output_scale, "output_scale", above=0),
        )


def as_network(net: Any) -> Network:
    """`net`, once it is known to be a network."""
    if not isinstance(net, Network):
        raise InvalidInput(f"net must be an MLP or a ShapedMLP, not {type(net).__name__}.")
    return net


def _as_width(width: Any, depth: int) -> int | tuple[int, ...] | None:
    if width is None or (isinstance(width, float) and width == math.inf):
        return None
    if not isinstance(width, list | tuple | range | np.ndarray):
        return as_count(width, "width")
    if len(width) != depth:
        raise InvalidInput(f"width lists {len(width)} layers, but depth is {depth}.")
    return tuple(as_count(layer, "width") for layer in width)


def _given(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if name != "self"}


def _brief(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else getattr(value, "__name__", repr(value))
