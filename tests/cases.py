"""Reference cases, and the networks that they describe."""

import json
from pathlib import Path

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
