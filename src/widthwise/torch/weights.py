"""A `Linear` or a convolution as our layer, once its weights are known to be the default draw."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from scipy import stats

from widthwise.core.errors import InvalidInput
from widthwise.networks import layers

Variances = float | Mapping[str, float] | None
# Halfway from a uniform draw's to a normal one's. For so many uniform weights that is six
# standard errors.
_KURTOSIS, _TELLING = 2.4, 128
_BY_CHANCE = 1e-9  # how often a true default draw is refused


def weighted_layer(
    name: str, key: str, layer: Any, weight_variance: Variances, bias_variance: Variances
) -> layers.Weighted | None:
    """None for a convolution that we have no layer for. `key` is its name in the module."""
    numbers: dict[str, Any] = {}
    for kind, given in ("weight", weight_variance), ("bias", bias_variance):
        values = getattr(layer, kind)
        variance = given.get(key) if isinstance(given, Mapping) else given
        if values is not None and variance is None:
            _require_default(name, kind, values, layer.weight[0].numel())
        numbers[f"{kind}_variance"] = 0.0 if values is None else variance
        numbers[f"{kind}_rate"] = None if values is not None and values.requires_grad else 0.0
    weights = layer.weight.detach().cpu().double().numpy()
    if weights.size >= _TELLING and np.mean(weights**4) > _KURTOSIS * np.mean(weights**2) ** 2:
        numbers["uniform"] = False
    if isinstance(layer, torch.nn.Linear):
        return layers.Dense(layer.out_features, **numbers)
    size, stride, padding = layer.kernel_size, layer.stride, layer.padding
    if layer.padding_mode == "circular":
        centred = padding == "same" or [2 * each + 1 for each in padding] == [*size]
        padding = "circular" if centred and max(stride) == 1 else None
    elif layer.padding_mode != "zeros" or (
        isinstance(padding, tuple) and any(2 * np.array(padding) >= size)
    ):
        padding = None
    if padding is None or layer.groups > 1 or max(layer.dilation) > 1:
        return None
    return layers.Conv(layer.out_channels, size, stride, padding, **numbers)


def _require_default(name: str, kind: str, values: torch.Tensor, fan_in: int) -> None:
    """Both weights and biases are uniform within 1 / sqrt(fan_in) of zero."""
    rounding = 2 * torch.finfo(values.dtype).eps
    shares = values.detach().cpu().double().numpy().ravel() * fan_in**0.5
    # Kolmogorov's distance, less what rounding can explain, against Massart's bound on it.
    distance = stats.ks_1samp(shares, stats.uniform(-1, 2).cdf, method="asymp").statistic
    uniform = 2 * np.exp(-2 * len(shares) * max(distance - rounding, 0) ** 2) > _BY_CHANCE
    if not (uniform and shares.any() and np.abs(shares).max() <= 1 + rounding):
        variance = np.mean(shares**2) / (1 if kind == "weight" else fan_in)
        raise InvalidInput(
            f"The {kind} of {name} is not PyTorch's default draw. If it is another random draw, "
            f"give its {kind}_variance, which looks like {variance:.3g}. "
            "For these very weights, use ww.torch.single_network(module)."
        )
