"""`ww.torch.network`, against real modules."""

import ast
import re

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.nn import functional

import widthwise as ww
from validation.modules import Lambda, autograd_ntk, mlp
from widthwise.layers import Conv, Dense, Flatten
from widthwise.models.layered import LayeredModel


class Residuals(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(2, 4, (3, 1), padding=(1, 0))
        self.main, self.side = nn.Conv2d(4, 6, 3, 2, 1, bias=False), nn.Conv2d(4, 6, 1, 2)
        self.pool, self.head = nn.AvgPool2d((2, 1)), nn.Linear(12, 5)
        self.block, self.readout = nn.Linear(5, 5), nn.Linear(5, 1)
        self.block.weight.requires_grad_(False)

    def forward(self, x):
        h = self.stem(x)
        h = self.main(functional.leaky_relu(h, 0.2)) + self.side(h)
        h = self.head(self.pool(h.tanh()).view(x.size(0), -1))
        h = 0.5 * h + self.block(functional.gelu(functional.layer_norm(h, (5,))))
        return self.readout(torch.relu(h)).squeeze(-1)


def test_the_network_with_the_modules_weights_is_the_module():
    torch.manual_seed(0)
    module, x = Residuals().double(), torch.randn(3, 2, 4, 3, dtype=torch.float64)
    net = ww.torch.network(module)
    one = ww.SingleNetwork.draw(net, (2, 4, 3))
    model = LayeredModel.of(net, (2, 4, 3), 1)
    ours = ww.simulate.network(net, (2, 4, 3)).weights
    theirs = module.stem, module.main, module.side, module.head, module.block, module.readout
    for layer, (_, affine), stack in zip(theirs, model.stacks, ours, strict=True):
        weight = torch.tensor(stack.weight[0].T) / affine.fan_in**0.5
        # Our windows, and what is flattened, have the channels last.
        taps = (1, 2) if layer is module.head else layer.weight.shape[2:]
        weight = weight.reshape(len(weight), *taps, -1).movedim(-1, 1)
        layer.weight.data = weight.reshape(layer.weight.shape)
        if layer.bias is not None:
            layer.bias.data = torch.tensor(stack.bias[0, 0])
    assert_allclose(one(x), module(x).detach(), atol=1e-12)
    assert_allclose(one.ntk(x), autograd_ntk(module, x)[:, 0, :, 0], atol=1e-12)


def test_wide_modules_have_its_variance_and_its_ntk(seed):
    torch.manual_seed(seed)
    x, count = torch.randn(2, 6, 3), 100

    def build():
        def forward(x, conv, readout):
            return 3 * readout(conv(x).mean(-1).tanh() / 2)

        return Lambda(forward, nn.Conv1d(6, 256, 2), nn.Linear(256, 1))

    expected = ww.kernels(ww.torch.network(build()), x)
    modules = [build() for _ in range(count)]
    ntks = np.array([autograd_ntk(module, x)[:, 0, :, 0] for module in modules])
    # Uniform weights make the first layer a little less than Gaussian.
    assert_allclose(ntks.mean(0), expected.ntk, atol=0.05 * expected.ntk.max())
    squares = np.array([module(x)[0].item() ** 2 for module in modules]) / expected.nngp[0, 0]
    assert abs(squares.mean() - 1) < 5 * (2 / count) ** 0.5


def test_real_networks_start_from_uniform_weights_as_modules_do(seed):
    """A sum of squared uniform weights has 0.4 of the variance that normal ones give it."""
    torch.manual_seed(seed)
    x, modules = torch.ones(1, 1), [mlp(1, 16, 1, 1) for _ in range(600)]
    real = np.array([autograd_ntk(module, x).item() for module in modules])
    net = ww.torch.network(modules[0])
    normal = net.replace(layers=[Dense(16, uniform=False), "relu", Dense(1, uniform=False)])
    ours, others = (
        ww.simulate.prior(each, x, networks=4000, ntk=True, seed=seed).ntk.var()
        for each in (net, normal)
    )
    error = np.std((real - real.mean()) ** 2) * (1 / 600 + 1 / 4000) ** 0.5
    assert abs(ours - real.var()) < 4.5 * error and others > 1.1 * ours


def test_rows_come_channels_first():
    net = ww.torch.network(nn.Sequential(nn.Conv1d(2, 8, 3), nn.Flatten(), nn.Linear(24, 1)))
    plain = ww.Network(Conv(8, 3, 1, 0), Flatten(), Dense(1), parameterization="pytorch")
    x = np.random.default_rng(0).normal(size=(3, 2, 5))
    expected = ww.kernels(plain, x.swapaxes(1, 2)).ntk
    assert_allclose(ww.kernels(net, x).ntk, expected)
    assert_allclose(ww.traceable.kernels(net, x).ntk, expected, rtol=1e-4)
    with pytest.raises(ww.InvalidInput, match=r"Layer '0' \(Conv1d\) sums 6 inputs"):
        ww.kernels(net, np.ones((3, 5, 5)))


def test_one_output_may_be_picked_by_its_index():
    inner = mlp(6, 8, 1, 1)
    picked = ww.torch.network(Lambda(lambda x, inner: inner(x)[:, 0], inner))
    assert picked.layers == ww.torch.network(inner).layers


def test_other_draws_need_their_variances():
    module = mlp(40, 32, 1, 1)
    nn.init.kaiming_normal_(module[0].weight), nn.init.zeros_(module[2].bias)
    with pytest.raises(ww.InvalidInput, match=r"weight of Layer '0'.*single_network"):
        ww.torch.network(module)
    with pytest.raises(ww.InvalidInput, match=r"bias of Layer '2'"):
        ww.torch.network(module, weight_variance={"0": 2})
    with pytest.raises(ww.InvalidInput, match="No layer with weights is named"):
        ww.torch.network(module, weight_variance={"1": 2})
    net = ww.torch.network(module, weight_variance={"0": 2}, bias_variance={"2": 0})
    assert net.layers == (
        Dense(32, weight_variance=2, uniform=False),
        "relu",
        Dense(1, bias_variance=0),
    )


def test_the_variances_in_a_refusal_are_the_modules_own():
    torch.manual_seed(0)
    module = mlp(6, 128, 2, 1, nn.Tanh)
    for layer in module[::2]:
        nn.init.xavier_uniform_(layer.weight)
    with pytest.raises(ww.InvalidInput) as refusal:
        ww.torch.network(module)
    advised = ast.literal_eval(re.search(r"weight_variance=(\{.*\})", str(refusal.value))[1])
    assert advised == pytest.approx({"0": 12 / 134, "2": 1, "4": 256 / 129}, rel=0.3)
    with pytest.warns(UserWarning, match="taken as 0.09"):
        ww.torch.network(module, weight_variance=0.09)


def twice(x, layer):
    return layer(layer(x).relu())


def overwritten(x, layer):
    """The shortcut reads what the activation has written."""
    return (layer(functional.relu(x, inplace=True)) + x).tanh()


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.MaxPool1d(2), r"Layer '1' \(MaxPool1d\)"),
        (nn.BatchNorm1d(4).eval(), r"Layer '1' \(BatchNorm1d\)"),
        (nn.LayerNorm(4), r"Layer '1' \(LayerNorm\)"),
        (nn.ELU(0.5), r"Layer '1' \(ELU\)"),
        (nn.Softplus(2), r"Layer '1' \(Softplus\)"),
        (nn.Sequential(nn.ReLU(), nn.Tanh()), r"Layer '1.1' \(Tanh\).*not Gaussian"),
        (Lambda(twice, nn.Linear(4, 4)), r"Layer '1.layers.0' \(Linear\).*twice"),
        (Lambda(overwritten, nn.Linear(4, 4)), r"Layer '1' \(Lambda\).*not Gaussian"),
        (Lambda(lambda h: h * h), r"Layer '1' \(Lambda\).*mul"),
        (Lambda(lambda h: h if h.sum() > 0 else -h), r"Layer '1' \(Lambda\).*followed"),
    ],
)
def test_a_layer_without_a_rule_is_refused_by_name(layer, message):
    with pytest.raises(ww.InvalidInput, match=message + ".*single_network"):
        ww.torch.network(nn.Sequential(nn.Linear(3, 4), layer, nn.Linear(4, 1)))
