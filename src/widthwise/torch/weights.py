"""A `Linear` or a convolution as our layer, once its weights are known to be the default draw."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from scipy import stats

from widthwise.core.checks import as_number
from widthwise.core.errors import InvalidInput
from widthwise.networks import layers

Variances = float | Mapping[str, float] | None
# Halfway from a uniform draw's to a normal one's. For so many uniform weights that is six
# standard errors.
_KURTOSIS, _TELLING = 2.4, 128
_BY_CHANCE = 1e-9  # how often a true default draw is refused


def require_known_draws(named: dict[str, Any], kind: str, given: Variances) -> None:
    """Refuse a "weight" or "bias" of the `named` layers that is neither given nor the default."""
    if unknown := isinstance(given, Mapping) and set(given) - set(named):
        raise InvalidInput(f"No layer with weights is named {unknown}; there are {[*named]}.")
    others, unexplained = {}, []
    for key, layer in named.items():
        if (values := getattr(layer, kind)) is None:
            continue
        fan_in, claim = layer.weight[0].numel(), _entry(given, key)
        shares = _flat(values) * fan_in**0.5
        seen = float(np.mean(shares**2)) / (1 if kind == "weight" else fan_in)
        if not _is_default(shares, 2 * torch.finfo(values.dtype).eps):
            others[key] = float(f"{seen:.2g}")
            unexplained += [key] * (claim is None)
        least, most = stats.chi2.ppf([_BY_CHANCE, 1 - _BY_CHANCE], len(shares)) / len(shares)
        if claim is not None and not least * claim / 1.5 <= seen <= most * claim * 1.5:
            warnings.warn(
                f"The {kind}_variance of layer {key!r} is taken as {claim:g}, but the module's own "
                f"is about {seen:.2g}. A dictionary gives each layer its own.",
                stacklevel=3,
            )
    if unexplained:
        raise InvalidInput(
            f"The {kind} of Layer {unexplained[0]!r} is not PyTorch's default draw. If the module "
            f"has another random draw, give its variances, which look like {kind}_variance={others}"
            ". For these very weights, use ww.torch.single_network(module)."
        )


def weighted_layer(
    key: str, layer: Any, weight_variance: Variances, bias_variance: Variances
) -> layers.Weighted | None:
    """None for a convolution that we have no layer for. `key` is its name in the module."""
    numbers: dict[str, Any] = {}
    for kind, given in ("weight", weight_variance), ("bias", bias_variance):
        values = getattr(layer, kind)
        numbers[f"{kind}_variance"] = 0.0 if values is None else _entry(given, key)
        numbers[f"{kind}_rate"] = None if values is not None and values.requires_grad else 0.0
    weights = _flat(layer.weight)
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


def _entry(given: Variances, key: str) -> float | None:
    claim = given.get(key) if isinstance(given, Mapping) else given
    return None if claim is None else as_number(claim, "A variance", at_least=0)


def _flat(values: torch.Tensor) -> np.ndarray:
    return values.detach().cpu().double().numpy().ravel()


def _is_default(shares: np.ndarray, rounding: float) -> bool:
    """Both weights and biases are uniform within 1 / sqrt(fan_in) of zero: `shares` of that."""
    # Kolmogorov's distance, less what rounding can explain, against Massart's bound on it.
    distance = stats.ks_1samp(shares, stats.uniform(-1, 2).cdf, method="asymp").statistic
    uniform = 2 * np.exp(-2 * len(shares) * max(distance - rounding, 0) ** 2) > _BY_CHANCE
    return bool(uniform and shares.any() and np.abs(shares).max() <= 1 + rounding)
