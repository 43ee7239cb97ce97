"""Networks that are too wide to train, from narrower ones with the same infinite-width limit.

Departures from that limit fall as a power of the width. The powers are fitted to ReLU networks,
whose corners make them smaller than 1; for smooth ones they err on the safe side.
"""

import math
from collections.abc import Sequence
from typing import Any

from widthwise.core.accuracy import Error
from widthwise.networks.layers import WEIGHT_NUMBERS, Conv, Listed, Residual, Weighted
from widthwise.networks.network import Network
from widthwise.networks.wiring import Wiring

MEAN_POWER, VARIANCE_POWER = 0.7, 0.9
_DOUBT = Error(0.25, 0.2)  # in each power


def narrowed(net: Network, shape: tuple[int, ...], share: float) -> Network:
    """`net` with this share of each hidden width, and the variances and rates that it has now."""
    layers, wiring = net.layers, net.wiring(shape)
    hidden = _narrowed(layers[:-1], wiring[:-1], share)
    return Network(*hidden, *_narrowed(layers[-1:], wiring[-1:], 1), output_scale=net.output_scale)


def extrapolation_error(share: float, departure: Error, sampled: Error) -> Error:
    """At the full width, given the narrow networks' `departure` from the limit and its error."""
    shrunk = share**MEAN_POWER, share**VARIANCE_POWER
    parts = zip(shrunk, _DOUBT, departure, sampled, strict=True)
    # An error in a large departure is one in the power too.
    return Error(
        *(
            factor * math.hypot(error, doubt * math.log(share) * size * max(size, 1))
            for factor, doubt, size, error in parts
        )
    )


def _narrowed(layers: Sequence[Any], wiring: Wiring, share: float) -> list[Listed]:
    found: list[Listed] = []
    for listed, wired in zip(layers, wiring, strict=True):
        layer = wired.layer
        if isinstance(listed, Residual):
            side = listed.shortcut
            side = _narrowed(side, layer.shortcut, share) if isinstance(side, tuple) else side
            listed = Residual(*_narrowed(listed.layers, layer.layers, share), shortcut=side)
        elif isinstance(listed, Weighted):
            heads = getattr(listed, "heads", 1)
            width = listed.fan_out and heads * math.ceil(share * listed.fan_out / heads)
            numbers = {name: getattr(layer, name) for name in WEIGHT_NUMBERS}
            listed = listed.filled(
                **numbers, **{"channels" if isinstance(listed, Conv) else "width": width}
            )
        found.append(listed)
    return found
