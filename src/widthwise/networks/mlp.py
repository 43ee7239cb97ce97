"""Fully connected networks whose layers all agree: those that the 1/width theory can read."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from widthwise.core.checks import as_count, as_number
from widthwise.core.errors import InvalidInput
from widthwise.core.limits import MAX_DEPTH
from widthwise.networks.activations import LINEAR, Activation, Cubic, Elementwise, as_activation
from widthwise.networks.criticality import default_variances
from widthwise.networks.layers import (
    WEIGHT_NUMBERS,
    Activate,
    Dense,
    Layer,
    Listed,
    Residual,
    as_width,
)
from widthwise.networks.network import Network, as_network

Width = int | Sequence[int] | None
_LAYERS_SHOWN = 12


class MLP(Network):
    """A fully connected network.

    A layer is sqrt(weight_variance / fan_in) W h + sqrt(bias_variance) b, with standard normal W
    and b; the readout too.

    Args:
        depth: The number of hidden layers.
        width: One width, or one for each hidden layer. Left out, it is infinite.
        activation: A name, `LeakyReLU(slope)`, or a JAX function.
        weight_variance, bias_variance: By default the activation's `critical_point`. Without one,
            no biases, and weights that map a preactivation variance of 1 to itself.
        weight_rate, bias_rate: The learning-rate scales of the NTK's two terms. By default the two
            variances, which is plain gradient descent on W and b.
        residual: The multiple of a hidden layer's preactivation that is added to the next one's.
            The default variances ignore it; `critical_point` has those that allow for it.
        parameterization: As for `Network`. With "standard" and "pytorch", a default that depends
            on a layer's fan_in is no attribute: print the network to see it.
        output_scale: Multiplies the output.

    Attributes:
        phi: The activation as a function.
    """

    depth: int
    width: int | tuple[int, ...] | None
    activation: str | Elementwise
    phi: Activation
    weight_variance: float
    bias_variance: float
    weight_rate: float
    bias_rate: float
    residual: float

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
        parameterization: str = "ntk",
        output_scale: float = 1.0,
    ) -> None:
        self._describe(**_given(locals()))
        self._set_shape(depth, width)
        self._set_scaling(parameterization, output_scale)
        phi, residual = as_activation(activation), as_number(residual, "residual")
        vars(self).update(activation=activation, phi=phi, residual=residual)
        if residual and len(set(self.widths or ())) > 1:
            raise InvalidInput(f"residual connections need equal widths, not {self.width}.")
        if parameterization != "ntk" and self.widths is None:
            raise InvalidInput(f'parameterization="{parameterization}" needs a finite width.')
        if weight_variance is None:
            weight_variance = 1 / 3 if parameterization == "pytorch" else default_variances(phi)[0]
        if bias_variance is None and parameterization != "pytorch":
            bias_variance = default_variances(phi)[1]
        if weight_rate is None and parameterization == "ntk":
            weight_rate = weight_variance
        if bias_rate is None:
            bias_rate = bias_variance if parameterization == "ntk" else 1.0
        self._set_numbers(weight_variance, bias_variance, weight_rate, bias_rate)

    @property
    def layers(self) -> tuple[Listed, ...]:
        given: dict[str, Any] = {name: self._layer_number(name) for name in WEIGHT_NUMBERS}
        dense = {width: Dense(width, **given) for width in {*(self.widths or ()), None}}
        first, *later = (dense[width] for width in self.widths or [None] * self.depth)
        hidden: Any = itertools.chain.from_iterable((self.activation, layer) for layer in later)
        if self.residual:
            hidden = [Residual(self.activation, first, shortcut=self.residual)] * len(later)
        return (first, *hidden, self.activation, dense[None])

    @property
    def widths(self) -> tuple[int, ...] | None:
        """The width of each hidden layer, or None at infinite width."""
        return (self.width,) * self.depth if isinstance(self.width, int) else self.width

    @property
    def outputs(self) -> None:
        return None

    @property
    def is_infinite(self) -> bool:
        return self.width is None

    @property
    def is_finite(self) -> bool:
        return self.width is not None

    @property
    def activations(self) -> set[Activation]:
        return {self.phi}

    @property
    def is_deep_linear(self) -> bool:
        """Whether the network is a bare product of weight matrices."""
        return self.phi == LINEAR and self.bias_variance == 0 and self.residual == 0

    def left_open(self, name: str) -> bool:
        """Whether this argument was left to its default."""
        return self._arguments.get(name, 0) is None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._changed_arguments()})"

    def __str__(self) -> str:
        return self._table(repr(self))

    def _rows(self) -> Iterator[tuple[str, ...]]:
        rows = list(super()._rows())
        if len(rows) > 2 * _LAYERS_SHOWN:
            rows[_LAYERS_SHOWN:-2] = [("...", *[""] * (len(rows[0]) - 1))]
        return iter(rows)

    def _identity(self) -> tuple[Any, ...]:
        names = "depth", "width", "phi", *WEIGHT_NUMBERS, "residual", "output_scale"
        return tuple(map(vars(self).get, names))

    def _pinned(self) -> Self:
        if isinstance(self.activation, str | Activation):
            return self
        return self.replace(activation=as_activation(self.activation))

    def _layer_number(self, name: str) -> float | None:
        """A rate that follows its variance stays open in the layers too."""
        follows = name.endswith("rate") and self.left_open(name) and self.parameterization == "ntk"
        return None if follows else vars(self).get(name)

    def _set_shape(self, depth: int, width: Width) -> None:
        if as_count(depth, "depth") > MAX_DEPTH:
            raise InvalidInput(f"depth must be at most {MAX_DEPTH:,}, not {depth:,}.")
        vars(self).update(depth=int(depth), width=_as_widths(width, depth))
        self._describe(width=self.width)  # not the caller's list, which may change

    def _set_numbers(self, *numbers: float | None) -> None:
        for name, value in zip(WEIGHT_NUMBERS, numbers, strict=True):
            if value is not None:
                vars(self)[name] = as_number(value, name, at_least=0)


class ShapedMLP(MLP):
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
        self._describe(**_given(locals()))
        self._set_shape(depth, width)
        self._set_scaling("ntk", output_scale)
        psi, eta = as_number(psi, "psi"), as_number(eta, "eta")
        if (weight_variance := 1 + 2 * eta / self.depth) <= 0:
            raise InvalidInput(
                f"eta must be above {-self.depth / 2:g}, not {eta:g}, "
                "for the weight variance 1 + 2 eta / depth to be positive."
            )
        phi = Cubic(psi / (3 * self.depth)) if psi else LINEAR
        vars(self).update(psi=psi, eta=eta, activation=phi, phi=phi, residual=0.0)
        weight_rate = weight_variance if weight_rate is None else weight_rate
        self._set_numbers(weight_variance, 0.0, weight_rate, bias_rate)


def mlp_of(net: Network, shape: tuple[int, ...], *, rates: bool = True) -> MLP | None:
    """The `MLP` that `net` is on rows of this shape, if its layers agree; else None.

    Without `rates`, as for the posterior, they may differ in how they start and learn.
    """
    if isinstance(net, MLP) and net.parameterization == "ntk" and len(shape) == 1:
        return net
    first, *later = (each.layer for each in net.wiring(shape))
    links = list(_links(later))
    if not (isinstance(first, Dense) and all(links) and (net.is_finite or net.is_infinite)):
        return None
    phis, shortcuts, dense = zip(*links, strict=True) if links else ((), (), ())
    names = WEIGHT_NUMBERS if rates else WEIGHT_NUMBERS[:2]
    numbers = {tuple(getattr(layer, name) for name in names) for layer in (first, *dense)}
    if len(numbers) > 1 or len(set(phis)) != 1 or len(set(shortcuts[:-1])) > 1:
        return None
    if rates and any(layer.uniform for layer in (first, *dense)):
        return None
    widths: list[Any] = [layer.width for layer in (first, *dense[:-1])]
    return MLP(
        len(widths),
        widths if len(set(widths)) > 1 else widths[0],
        phis[0],
        **dict(zip(names, numbers.pop(), strict=True)),
        residual=shortcuts[0],
        output_scale=net.output_scale,
    )


def _links(layers: list[Layer]) -> Iterator[Any]:
    """(activation, shortcut, layer) for each `Dense`, and None for what is no part of an MLP."""
    phi: Activation = LINEAR
    for layer in layers:
        match layer:
            case Activate():
                phi = layer.phi
                continue
            case Dense():
                yield phi, 0.0, layer
            case Residual(shortcut=float()) if phi == LINEAR:
                inner = list(_links([each.layer for each in layer.layers]))
                plain = len(inner) == 1 and inner[0] and not inner[0][1]
                yield (inner[0][0], layer.shortcut, inner[0][2]) if plain else None
            case _:
                yield None
        phi = LINEAR


def as_mlp(net: Any, features: int = 1) -> MLP:
    """`net` as an `MLP` on so many features, for what only the 1/width theory gives."""
    if (mlp := mlp_of(as_network(net), (features,))) is None:
        raise InvalidInput(
            "This needs an MLP: a chain of Dense layers with one activation, "
            "and the same variances and rates in every layer."
        )
    return mlp


def _as_widths(width: Any, depth: int) -> int | tuple[int, ...] | None:
    if not isinstance(width, list | tuple | range | np.ndarray):
        return as_width(width)
    if len(width) != depth:
        raise InvalidInput(f"width lists {len(width)} layers, but depth is {depth}.")
    return tuple(as_count(layer, "width") for layer in width)


def _given(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if name not in ("self", "__class__")}
