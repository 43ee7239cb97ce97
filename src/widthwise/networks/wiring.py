"""One walk through a list of layers: it finds their shapes, fills in defaults, and checks both."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from widthwise.core.errors import InvalidInput
from widthwise.networks.activations import Activation, as_activation
from widthwise.networks.criticality import default_variances
from widthwise.networks.layers import (
    WEIGHT_NUMBERS,
    Activate,
    Aggregate,
    Dense,
    Flatten,
    Grid,
    Layer,
    Listed,
    Residual,
    Weighted,
    brief,
)

PARAMETERIZATIONS = ("ntk", "standard", "pytorch")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Wired:
    """A layer with every default filled in, and the shape of its input.

    Attributes:
        layer: An activation is an `Activate`. A `Residual` holds `Wired` layers.
        grid, channels: Of the input. Channels may be infinite, and NaN before any input is seen.
    """

    layer: Any
    grid: Grid = field(metadata={"static": True})
    channels: float = field(metadata={"static": True})


Wiring = tuple[Wired, ...]


class _Signal(NamedTuple):
    """What is known of the values between two layers. Before any input is seen, `grid` is None.

    Attributes:
        spatial: Whether positions are left; None if only the input can tell.
        fresh: Whether weights stand between here and the start of a `Residual`.
        phi: The activation whose critical point the next weights take.
    """

    grid: Grid | None
    channels: float
    spatial: bool | None
    gaussian: bool
    fresh: bool
    phi: Activation | None


class _Misplaced(InvalidInput):
    """An error that already names its layer."""


def wire(
    layers: Sequence[Listed],
    parameterization: str,
    shape: tuple[int, ...] | None,
    overrides: dict[str, Any],
) -> Wiring:
    """The `layers` on rows of this `shape`, with the `overrides` in place of their variances.

    Without a shape it checks what it can, and numbers that depend on the input are NaN.
    """
    if not layers or not isinstance(layers[-1], Dense):
        raise InvalidInput("The last layer must be the readout: end the list with Dense().")
    grid, channels = (None, math.nan) if shape is None else (shape[:-1], shape[-1])
    first = next((each for _, each in listing(layers) if not isinstance(each, Layer)), None)
    try:
        phi = None if first is None else as_activation(first)
    except InvalidInput:
        phi = None  # the walk reports it, with its place
    signal = _Signal(grid, channels, None if grid is None else bool(grid), False, False, phi)
    wiring, signal = _Walk(parameterization, overrides).along(layers, signal, "layers")
    if signal.spatial:
        given = "" if shape is None else f" of rows of the shape {shape}"
        raise InvalidInput(
            f"layers[{len(layers) - 1}], the readout, still meets the positions{given}: "
            "put Flatten() or GlobalAvgPool() before it."
        )
    return wiring


def listing(layers: Sequence[Any], name: str = "layers") -> Iterator[tuple[str, Any]]:
    """Every entry of a list or a `Wiring`, those inside a `Residual` too, with its place."""
    for index, entry in enumerate(layers):
        place = f"{name}[{index}]"
        yield place, entry
        if isinstance(layer := entry.layer if isinstance(entry, Wired) else entry, Residual):
            yield from listing(layer.layers, f"{place}.layers")
            if isinstance(layer.shortcut, tuple):
                yield from listing(layer.shortcut, f"{place}.shortcut")


@dataclass(frozen=True)
class _Walk:
    parameterization: str
    overrides: dict[str, Any]

    def along(self, layers: Sequence[Listed], signal: _Signal, name: str) -> tuple[Wiring, _Signal]:
        wiring = []
        for index, listed in enumerate(layers):
            place = f"{name}[{index}]"
            try:
                layer, after = self._step(listed, signal, place)
            except _Misplaced:
                raise
            except InvalidInput as error:
                shown = "Residual" if isinstance(listed, Residual) else brief(listed)
                raise _Misplaced(f"{place}, {shown}: {str(error).removesuffix('.')}.") from None
            wiring.append(Wired(layer, signal.grid or (), signal.channels))
            signal = after
        return tuple(wiring), signal

    def _step(self, listed: Listed, signal: _Signal, place: str) -> tuple[Layer, _Signal]:
        layer = listed if isinstance(listed, Layer) else Activate(as_activation(listed))
        if isinstance(layer, Residual):
            return self._residual(layer, signal, place)
        if layer.needs_gaussian and not signal.gaussian:
            raise InvalidInput(
                "its input is not Gaussian, so it has no kernel; put a Dense or a Conv before it"
            )
        if layer.needs_positions and signal.spatial is False:
            raise InvalidInput(
                "its input has no positions; it takes (rows, length, channels) or "
                "(rows, height, width, channels), before any Flatten or GlobalAvgPool"
            )
        after = signal._replace(spatial=layer.needs_positions or signal.spatial)
        if layer.ends_positions:
            after = after._replace(grid=(), spatial=False)
        elif signal.grid is not None:
            after = after._replace(grid=layer.output_grid(signal.grid))
        if layer.gaussian != "keeps":
            after = after._replace(gaussian=(made := layer.gaussian == "makes"), fresh=made)
        if isinstance(layer, Weighted):
            channels = layer.fan_out or math.inf
            return self._with_defaults(layer, signal), after._replace(channels=channels, phi=None)
        if isinstance(layer, Flatten):
            positions = math.nan if signal.grid is None else math.prod(signal.grid)
            return layer, after._replace(channels=signal.channels * positions)
        if isinstance(layer, Aggregate):
            return layer.filled(matrix=np.array(layer.matrix)), after
        return layer, after._replace(phi=layer.phi) if isinstance(layer, Activate) else after

    def _residual(self, layer: Residual, signal: _Signal, place: str) -> tuple[Layer, _Signal]:
        layers, main = self.along(layer.layers, signal._replace(fresh=False), f"{place}.layers")
        if not main.fresh:
            raise InvalidInput(
                "its layers must end in weights, such as a Dense or a Conv, "
                "or the two branches would be correlated"
            )
        shortcut, side = layer.shortcut, signal
        if isinstance(shortcut, tuple):
            shortcut, side = self.along(shortcut, signal, f"{place}.shortcut")
        if None not in (main.grid, side.grid) and main.grid != side.grid:
            raise InvalidInput(
                f"its layers end in the positions {main.grid}, but its shortcut in {side.grid}"
            )
        if math.isfinite(main.channels + side.channels) and main.channels != side.channels:
            raise InvalidInput(
                f"its layers end in {main.channels} channels, but its shortcut in {side.channels}"
            )
        after = main._replace(gaussian=side.gaussian, fresh=side.fresh, phi=None)
        return layer.filled(layers=layers, shortcut=shortcut), after

    def _with_defaults(self, layer: Weighted, signal: _Signal) -> Weighted:
        given = {name: getattr(layer, name) for name in WEIGHT_NUMBERS} | self.overrides
        numbers = {name: value for name, value in given.items() if value is not None}
        if layer.uniform is None and self.parameterization == "pytorch":
            layer = layer.filled(uniform=True)
        if len(numbers) == len(WEIGHT_NUMBERS):
            return layer.filled(**numbers)
        defaults = {}
        if self.parameterization != "ntk":
            unknown = signal.grid is None and layer.needs_positions
            fan_in = math.nan if unknown else layer.fan_in(signal.grid or (), signal.channels)
            if math.inf in (fan_in, signal.channels):
                raise InvalidInput(
                    f'parameterization="{self.parameterization}" needs its fan_in, '
                    "so give every hidden layer a finite width"
                )
            defaults = {"weight_rate": float(fan_in), "bias_rate": 1.0}
            if self.parameterization == "pytorch":
                defaults |= {"weight_variance": 1 / 3, "bias_variance": 1 / (3 * fan_in)}
        numbers = defaults | numbers
        for index, kind in enumerate(("weight", "bias")):
            if f"{kind}_variance" not in numbers:
                critical = (1.0, 0.0) if signal.phi is None else default_variances(signal.phi)
                numbers[f"{kind}_variance"] = critical[index]
            numbers.setdefault(f"{kind}_rate", numbers[f"{kind}_variance"])
        return layer.filled(**numbers)


def with_outputs(wiring: Wiring, outputs: int) -> Wiring:
    """`wiring` with a readout of this width."""
    *hidden, readout = wiring
    return (*hidden, dataclasses.replace(readout, layer=readout.layer.filled(width=outputs)))
