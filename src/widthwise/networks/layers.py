"""Layers as frozen data. Each says what it needs of its input and what shape it gives.

A layer is also a JAX pytree whose leaves are its numbers, so compiled code serves any variances.
What it does to kernels is its rule in `prior`, and to real values its forward pass in `models`.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

import jax
import numpy as np

from widthwise.core.checks import as_choice, as_count, as_inputs, as_number
from widthwise.core.errors import InvalidInput
from widthwise.networks.activations import Activation, Elementwise
from widthwise.networks.windows import PADDINGS, Window, window

Grid = tuple[int, ...]
"""The number of positions along each axis: () for a vector."""
PerAxis = int | Sequence[int]
WEIGHT_NUMBERS = ("weight_variance", "bias_variance", "weight_rate", "bias_rate")


class Layer:
    """The base of all layers."""

    _numbers: ClassVar[tuple[str, ...]] = ()
    # What it does to an input that is Gaussian at infinite width, and whether it needs one.
    gaussian: ClassVar[Literal["makes", "keeps", "ends"]] = "keeps"
    needs_gaussian: ClassVar[bool] = False
    needs_positions: ClassVar[bool] = False
    ends_positions: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    def output_grid(self, grid: Grid) -> Grid:
        """The positions of its output, given those of its input."""
        return () if self.ends_positions else grid

    def filled(self, **values: Any) -> Self:
        """A copy with these values, which are not checked and so may be traced."""
        return self._unflatten(tuple((vars(self) | values).items()), ())

    def _flatten(self) -> tuple[list[Any], tuple[tuple[str, Any], ...]]:
        fixed = tuple(item for item in sorted(vars(self).items()) if item[0] not in self._numbers)
        return [vars(self)[name] for name in self._numbers], fixed

    @classmethod
    def _unflatten(cls, fixed: tuple[tuple[str, Any], ...], numbers: Any) -> Self:
        layer = object.__new__(cls)
        vars(layer).update(fixed, **dict(zip(cls._numbers, numbers, strict=False)))
        return layer

    def _check(self, name: str, check: Callable[..., Any], **bounds: Any) -> None:
        """Replace a field that was given by its checked value."""
        if (value := getattr(self, name)) is not None:
            vars(self)[name] = check(value, name, **bounds)

    def __repr__(self) -> str:
        fields = sorted(dataclasses.fields(self), key=lambda each: bool(each.kw_only))  # type: ignore[arg-type]
        given = [each.name for each in fields if not _is(getattr(self, each.name), each.default)]
        arguments = ", ".join(f"{name}={brief(getattr(self, name))}" for name in given)
        return f"{type(self).__name__}({arguments})"


Listed = Layer | str | Elementwise
"""An entry of a network's list: a layer, or an activation by name or as a function."""


@dataclass(frozen=True, repr=False, kw_only=True)
class Weighted(Layer):
    """A layer that ends in sqrt(weight_variance / fan_in) W h + sqrt(bias_variance) b.

    The rates scale the NTK's two terms. What is left out follows the network's parameterization.

    Args:
        uniform: Whether training starts from uniform W and b, as in PyTorch, and not from normal
            ones. The kernels and the posterior's prior take them as normal either way.
    """

    weight_variance: float | None = None
    bias_variance: float | None = None
    weight_rate: float | None = None
    bias_rate: float | None = None
    uniform: bool | None = None

    _numbers: ClassVar[tuple[str, ...]] = WEIGHT_NUMBERS
    gaussian = "makes"

    def __post_init__(self) -> None:
        for name in WEIGHT_NUMBERS:
            self._check(name, as_number, at_least=0)

    @property
    def fan_out(self) -> int | None:
        """Its number of channels; None if it was left out."""
        return vars(self)["width"]

    def fan_in(self, grid: Grid, channels: float) -> float:
        """How many numbers each of its outputs sums."""
        return channels


@dataclass(frozen=True, repr=False)
class Dense(Weighted):
    """A fully connected layer, on the channels at each position.

    Args:
        width: Left out, it is infinite; for the readout, it is the number of outputs.
    """

    width: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("width", as_width)


class Windowed(Layer):
    """A layer whose outputs each read a window. Its settings are for all axes, or one for each."""

    size: PerAxis
    stride: PerAxis | None
    padding: str | PerAxis
    needs_positions = True

    def windows(self, grid: Grid) -> tuple[Window, ...]:
        """Its window along each axis of `grid`."""
        settings = []
        for name in "size", "stride", "padding":
            value = self.size if getattr(self, name) is None else getattr(self, name)
            if isinstance(value, tuple) and len(value) != len(grid):
                raise InvalidInput(
                    f"its {name} is for {len(value)} axes of positions, "
                    f"but its input has {len(grid)}"
                )
            settings.append(value if isinstance(value, tuple) else (value,) * len(grid))
        return tuple(map(window, grid, *settings))

    def output_grid(self, grid: Grid) -> Grid:
        return tuple(each.outputs for each in self.windows(grid))

    def _check_window(self) -> None:
        vars(self)["size"] = _per_axis(self.size, "size")
        self._check("stride", _per_axis)
        if isinstance(self.padding, str):
            as_choice(self.padding, "padding", PADDINGS)
        else:
            vars(self)["padding"] = _per_axis(self.padding, "padding", at_least=0)


@dataclass(frozen=True, repr=False)
class Conv(Windowed, Weighted):
    """A convolution over one or two axes. Its fan_in is taps times channels, at the borders too.

    Args:
        channels: Left out, they are infinitely many.
        padding: "same", "valid", "circular", or a number of zeros on both sides, as in PyTorch.
    """

    channels: int | None = None
    size: PerAxis = 3
    stride: PerAxis = 1
    padding: str | PerAxis = "same"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("channels", as_width)
        self._check_window()

    @property
    def fan_out(self) -> int | None:
        return self.channels

    def fan_in(self, grid: Grid, channels: float) -> float:
        return channels * math.prod(each.size for each in self.windows(grid))


@dataclass(frozen=True, repr=False)
class AvgPool(Windowed):
    """The mean over each window, padded zeros included. `stride` defaults to `size`."""

    size: PerAxis = 2
    stride: PerAxis | None = None
    padding: str | PerAxis = "valid"

    def __post_init__(self) -> None:
        self._check_window()


@dataclass(frozen=True, repr=False)
class GlobalAvgPool(Layer):
    """The mean over all positions."""

    needs_positions = True
    ends_positions = True


@dataclass(frozen=True, repr=False)
class Flatten(Layer):
    """Positions and channels as one axis."""

    gaussian = "ends"
    ends_positions = True


@dataclass(frozen=True, repr=False)
class LayerNorm(Layer):
    """(z - mean) / sqrt(variance + epsilon), with no parameters.

    Args:
        over: "channels", at each position apart, or "all", which takes in the positions.
    """

    over: str = "channels"
    epsilon: float = field(default=1e-12, kw_only=True)

    _numbers = ("epsilon",)
    needs_gaussian = True

    def __post_init__(self) -> None:
        as_choice(self.over, "over", ("channels", "all"))
        vars(self)["epsilon"] = as_number(self.epsilon, "epsilon", at_least=0)


@dataclass(frozen=True, repr=False)
class Attention(Weighted):
    """Self-attention over all positions, and then a `Dense` of the same width.

    A head has d = width / heads channels. Its queries and keys are one projection q, and its scores
    are score_scale q.q' / d. Both q and the values have weight variance 1, rate 1 and no bias.
    """

    width: int | None = None
    heads: int = 1
    score_scale: float = field(default=1.0, kw_only=True)

    _numbers = (*WEIGHT_NUMBERS, "score_scale")
    needs_positions = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("width", as_width)
        vars(self)["heads"] = as_count(self.heads, "heads")
        vars(self)["score_scale"] = as_number(self.score_scale, "score_scale")
        if self.width and self.width % self.heads:
            raise InvalidInput(f"A width of {self.width} does not split into {self.heads} heads.")

    def fan_in(self, grid: Grid, channels: float) -> float:
        return self.width or math.inf


@dataclass(frozen=True, repr=False)
class Aggregate(Layer):
    """h_i <- sum_j matrix_ij h_j over one axis of nodes: a graph that all rows share."""

    matrix: Any

    _numbers = ("matrix",)
    needs_positions = True

    def __post_init__(self) -> None:
        matrix = as_inputs(self.matrix, "matrix")
        if matrix.shape != (len(matrix),) * 2:
            raise InvalidInput(f"matrix must have the shape (nodes, nodes), not {matrix.shape}.")
        vars(self)["matrix"] = tuple(map(tuple, matrix.tolist()))

    def output_grid(self, grid: Grid) -> Grid:
        if grid != (len(self.matrix),):
            raise InvalidInput(
                f"its graph has {len(self.matrix)} nodes, but its input has the positions {grid}"
            )
        return grid

    def __repr__(self) -> str:
        return f"Aggregate({len(self.matrix)} nodes)"


@dataclass(frozen=True, repr=False, init=False)
class Residual(Layer):
    """layers(h) + shortcut(h).

    Args:
        layers: They must end in weights, or the two branches would be correlated.
        shortcut: A multiple of h, a layer, or a list of layers.
    """

    layers: tuple[Any, ...]
    shortcut: Any

    _numbers = ("layers", "shortcut")

    def __init__(self, *layers: Listed, shortcut: float | Listed | Sequence[Listed] = 1.0) -> None:
        if isinstance(shortcut, list | tuple):
            shortcut = as_listed(shortcut, "shortcut")
        elif isinstance(shortcut, Layer | str) or callable(shortcut):
            shortcut = as_listed([shortcut], "shortcut")
        else:
            shortcut = as_number(shortcut, "shortcut")
        vars(self).update(layers=as_listed(layers), shortcut=shortcut)

    def __repr__(self) -> str:
        shortcut = "" if self.shortcut == 1 else f", shortcut={brief(self.shortcut)}"
        return f"Residual({', '.join(map(brief, self.layers))}{shortcut})"


@dataclass(frozen=True, repr=False)
class Activate(Layer):
    """What an activation in a network's list stands for."""

    phi: Activation

    gaussian = "ends"
    needs_gaussian = True


def as_listed(layers: Sequence[Any], name: str = "layers") -> tuple[Listed, ...]:
    """`layers` as a tuple, once each is known to be a layer, a name or a function."""
    for index, layer in enumerate(layers):
        if isinstance(layer, type) and issubclass(layer, Layer):
            raise InvalidInput(f"{name}[{index}] is a class: write {layer.__name__}().")
        if not (isinstance(layer, Layer | str) or callable(layer)):
            hint = ": unpack it with *" if isinstance(layer, list | tuple) else ""
            raise InvalidInput(
                f"{name}[{index}] must be a layer or an activation, "
                f"not a {type(layer).__name__}{hint}."
            )
    return tuple(layers)


def as_width(width: Any, name: str = "width") -> int | None:
    """A number of neurons, or None for infinitely many."""
    infinite = width is None or (isinstance(width, float) and width == math.inf)
    return None if infinite else as_count(width, name)


def brief(value: Any) -> str:
    """A value as it is shown among a network's arguments."""
    return f"{value:.6g}" if isinstance(value, float) else getattr(value, "__name__", repr(value))


def _per_axis(value: Any, name: str, at_least: int = 1) -> int | tuple[int, ...]:
    if isinstance(value, list | tuple | np.ndarray):
        return tuple(as_count(each, name, at_least=at_least) for each in value)
    return as_count(value, name, at_least=at_least)


def _is(value: Any, default: Any) -> bool:
    return type(value) is type(default) and value == default
