"""A network: a frozen list of layers that theory and simulators both read."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import FrozenInstanceError
from typing import Any, Self

from widthwise.core.checks import as_choice, as_number
from widthwise.core.errors import InvalidInput
from widthwise.networks.activations import Activation, as_activation
from widthwise.networks.layers import (
    WEIGHT_NUMBERS,
    Activate,
    Layer,
    Listed,
    Residual,
    Weighted,
    as_listed,
    brief,
)
from widthwise.networks.wiring import PARAMETERIZATIONS, Wiring, listing, wire


class Network:
    """Any architecture, as a list of `widthwise.layers` and activations that ends in the readout.

    Args:
        parameterization: Where variances and rates are left out, "ntk" takes the critical variances
            and trains standard normal weights. "standard" trains the scaled weights themselves,
            and "pytorch" does so from PyTorch's initialisation. The last two need finite widths.
        output_scale: Multiplies the output.
        channels_first: Whether rows are (channels, *positions), as in PyTorch.

    Raises:
        InvalidInput: A layer cannot stand where it does. Shapes are checked once there is an input.
    """

    parameterization: str
    output_scale: float
    channels_first: bool = False
    _arguments: dict[str, Any]

    def __init__(
        self,
        *layers: Listed,
        parameterization: str = "ntk",
        output_scale: float = 1.0,
        channels_first: bool = False,
    ) -> None:
        self._describe(layers=as_listed(layers), channels_first=bool(channels_first))
        vars(self)["channels_first"] = bool(channels_first)
        self._set_scaling(parameterization, output_scale)
        self.wiring(None)

    @property
    def layers(self) -> tuple[Listed, ...]:
        """The layers and activations, as they were listed."""
        return self._arguments["layers"]

    @property
    def outputs(self) -> int | None:
        """The readout's width; None if the targets are to give it."""
        return self._weighted()[-1].fan_out

    @property
    def is_infinite(self) -> bool:
        """Whether no hidden layer has a width."""
        return not any(layer.fan_out for layer in self._weighted()[:-1])

    @property
    def is_finite(self) -> bool:
        """Whether every hidden layer has a width, so that real networks can be built."""
        return all(layer.fan_out for layer in self._weighted()[:-1])

    @property
    def activations(self) -> set[Activation]:
        """Every activation in it."""
        entries = (entry for _, entry in listing(self.layers))
        return {as_activation(entry) for entry in entries if not isinstance(entry, Layer)}

    def wiring(self, shape: tuple[int, ...] | None, **variances: Any) -> Wiring:
        """Its layers on rows of this shape, with all defaults filled in.

        A `weight_variance` or `bias_variance` replaces every layer's, and may be traced.
        """
        if shape and self.channels_first:
            shape = (*shape[1:], shape[0])
        return wire(self.layers, self.parameterization, shape, variances)

    def replace(self, **changes: Any) -> Self:
        """A copy with some arguments changed. What was left to its default is worked out anew."""
        if unknown := sorted(changes.keys() - self._arguments.keys()):
            known = ", ".join(self._arguments)
            raise InvalidInput(f"This network has no {unknown[0]} to replace, only {known}.")
        arguments = self._arguments | changes
        return type(self)(*arguments.pop("layers", ()), **arguments)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __setattr__(self, name: str, value: Any) -> None:
        raise FrozenInstanceError(f"A network cannot be changed: use replace({name}=...).")

    def __repr__(self) -> str:
        return self._table(f"Network({self._changed_arguments('layers')})")

    def _identity(self) -> tuple[Any, ...]:
        return tuple(self._arguments.values())

    def _pinned(self) -> Self:
        """A copy in which the user's own functions are as they are now."""
        own = any(_is_own_function(entry) for _, entry in listing(self.layers))
        return self.replace(layers=_pinned(self.layers)) if own else self

    def _describe(self, **arguments: Any) -> None:
        vars(self)["_arguments"] = vars(self).get("_arguments", {}) | arguments

    def _set_scaling(self, parameterization: str, output_scale: float) -> None:
        scaling = {
            "parameterization": as_choice(parameterization, "parameterization", PARAMETERIZATIONS),
            "output_scale": as_number(output_scale, "output_scale", above=0),
        }
        vars(self).update(scaling)
        self._describe(**{name: scaling[name] for name in scaling if name in self._defaults()})

    def _defaults(self) -> dict[str, Any]:
        return type(self).__init__.__kwdefaults__ or {}

    def _changed_arguments(self, *hidden: str) -> str:
        shown = (name for name in self._arguments if name not in hidden)
        changed = (name for name in shown if self._arguments[name] != self._defaults().get(name))
        return ", ".join(f"{name}={brief(getattr(self, name))}" for name in changed)

    def _weighted(self) -> list[Weighted]:
        return [entry for _, entry in listing(self.layers) if isinstance(entry, Weighted)]

    def _table(self, title: str) -> str:
        rows = [("place", "layer", *WEIGHT_NUMBERS), *self._rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        return "\n".join([title.removesuffix("()"), *lines])

    def _rows(self) -> Iterator[tuple[str, ...]]:
        wired = (each.layer for _, each in listing(self.wiring(None)))
        for (place, listed), layer in zip(listing(self.layers), wired, strict=True):
            numbers = [""] * len(WEIGHT_NUMBERS)
            if isinstance(layer, Weighted):
                values = (getattr(layer, name) for name in WEIGHT_NUMBERS)
                numbers = ["by input" if math.isnan(each) else f"{each:.4g}" for each in values]
                shown = repr(listed.filled(**dict.fromkeys(WEIGHT_NUMBERS)))
            elif isinstance(layer, Residual):
                multiple = not isinstance(layer.shortcut, tuple)
                shown = f"Residual(shortcut={layer.shortcut:g})" if multiple else "Residual"
            else:
                shown = brief(listed).strip("'") if isinstance(layer, Activate) else repr(layer)
            yield place.removeprefix("layers"), "  " * place.count(".") + shown, *numbers


def as_network(net: Any) -> Network:
    """`net`, once it is known to be a network, with its activations as they are now."""
    if not isinstance(net, Network):
        hint = " Pass ww.torch.network(module)." * hasattr(net, "named_parameters")
        raise InvalidInput(
            f"net must be an MLP, a ShapedMLP or a Network, not {type(net).__name__}.{hint}"
        )
    return net._pinned()


def channels_last(x: Any, channels_first: bool) -> Any:
    """NumPy's or JAX's rows, as the layers read them."""
    return x.transpose(0, *range(2, x.ndim), 1) if channels_first else x


def require_finite(net: Network) -> None:
    """Refuse a network that cannot be built."""
    if not net.is_finite:
        raise InvalidInput("Real networks have a finite width: give every hidden layer one.")


def require_outputs(net: Network, outputs: int) -> None:
    """Refuse targets that the readout does not match."""
    if net.outputs not in (None, outputs):
        raise InvalidInput(
            f"The readout has {net.outputs} outputs, but {outputs} are asked for: "
            "give class labels as one-hot rows, or leave its width out, as Dense(), to follow y."
        )


def _is_own_function(entry: Any) -> bool:
    return not isinstance(entry, Layer | str | Activation)


def _pinned(layers: Sequence[Listed]) -> tuple[Listed, ...]:
    def pin(entry: Any) -> Listed:
        if isinstance(entry, Residual):
            side = entry.shortcut
            return Residual(
                *_pinned(entry.layers), shortcut=_pinned(side) if isinstance(side, tuple) else side
            )
        return as_activation(entry) if _is_own_function(entry) else entry

    return tuple(map(pin, layers))
