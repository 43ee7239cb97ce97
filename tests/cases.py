"""Reference cases, and the networks that they describe."""

import functools
import json
from pathlib import Path

import numpy as np
import pytest

import widthwise as ww


def load(name):
    return json.loads((Path(__file__).parent / "reference" / f"{name}.json").read_text())


def each_case(name, keep=lambda case: True):
    """Run a test on every kept case of a reference file."""
    cases = [case for case in load(name) if keep(case)]
    return pytest.mark.parametrize("case", cases, ids=[case.get("name") for case in cases])


def layers_of(listed):
    """Layers from the `[name]` or `[name, keywords]` of a reference file."""

    def layer(name, keywords=None):
        if name == "Residual":
            side = keywords["shortcut"]
            side = layers_of(side) if isinstance(side, list) else side
            return ww.layers.Residual(*layers_of(keywords["layers"]), shortcut=side)
        if name.islower():
            return name
        return (ww.LeakyReLU if name == "LeakyReLU" else getattr(ww.layers, name))(**keywords or {})

    return [layer(*entry) for entry in listed]


def network_of(case):
    if "layers" in case:
        return ww.Network(*layers_of(case["layers"]))
    if "psi" in case:
        return ww.ShapedMLP(case["depth"], case["width"], case["psi"], case["eta"])
    activation = case.get("activation", "linear")
    return ww.MLP(
        case["depth"],
        case.get("width"),
        ww.LeakyReLU(0.2) if activation == "leaky_relu" else activation,
        weight_variance=case.get("weight_variance", 1.0),
        bias_variance=case.get("bias_variance", 0.0),
    )


def remove_shifts(monkeypatch, module):
    """Make `module` see no 1/width shift in the kernels' means."""

    def unshifted(function, *arguments, **options):
        found = function(*arguments, **options)
        return found._replace(nngp_shift=0 * found.nngp_shift, ntk_shift=0 * found.ntk_shift)

    for name in "response", "diagonal_response":
        monkeypatch.setattr(module, name, functools.partial(unshifted, getattr(module, name)))


def true_error(prediction, real, infinite_variance=None, networks=np.inf):
    """The errors of the mean and of the variance against `real` moments, less their own noise.

    Under 200 networks a row's own variance is too noisy to divide by.
    """
    real = {name: np.asarray(values) for name, values in real.items()}
    unit = real["variance"]
    if networks < 200:
        unit = infinite_variance * np.mean(unit / infinite_variance)
    squares = (
        np.mean(
            ((getattr(prediction, name) - real[name]) ** 2 - real[f"{name}_se"] ** 2) / unit**power
        )
        for name, power in (("mean", 1), ("variance", 2))
    )
    return [float(np.sqrt(max(square, 0))) for square in squares]


def errors(found, real):
    """A prediction's errors in mean and variance, less the noise of the `real` values by name."""
    variance = np.array(real["variance"])
    shifts = ((found.mean - real["mean"]) ** 2 - np.square(real["mean_se"])) / variance
    spreads = ((found.variance - variance) ** 2 - np.square(real["variance_se"])) / variance**2
    return np.sqrt(np.maximum([shifts.mean(), spreads.mean()], 0))
