"""Narrower networks with the same infinite-width limit."""

import math
from collections.abc import Sequence
from typing import Any

from widthwise.core.errors import InvalidInput
from widthwise.networks.layers import WEIGHT_NUMBERS, Conv, Listed, Residual, Weighted
from widthwise.networks.network import Network
from widthwise.networks.wiring import Wiring


def narrowed(net: Network, shape: tuple[int, ...], share: float) -> Network | None:
    """`net` with this share of each hidden width, and the variances and rates that it has now.

    None if a shortcut ties a width to the input's.
    """
    layers, wiring = net.layers, net.wiring(shape)
    hidden = _narrowed(layers[:-1], wiring[:-1], share)
    listed = *hidden, *_narrowed(layers[-1:], wiring[-1:], 1)
    try:
        narrow = Network(*listed, output_scale=net.output_scale, channels_first=net.channels_first)
        narrow.wiring(shape)
    except InvalidInput:
        return None
    return narrow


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
            numbers = {name: getattr(layer, name) for name in (*WEIGHT_NUMBERS, "uniform")}
            listed = listed.filled(
                **numbers, **{"channels" if isinstance(listed, Conv) else "width": width}
            )
        found.append(listed)
    return found
