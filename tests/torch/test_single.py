"""`ww.torch.single_network`, against PyTorch's own autograd and SGD."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.nn import functional

import widthwise as ww
from validation.modules import Lambda, autograd_ntk, sgd


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4)
        self.attention = nn.MultiheadAttention(4, 2, dropout=0.1, batch_first=True)
        self.shared, self.frozen = nn.Linear(4, 4), nn.Linear(4, 4).requires_grad_(False)
        self.drop, self.readout = nn.Dropout(), nn.Linear(4, 2)
        self.norm.running_mean.normal_(), self.norm.running_var.uniform_(0.5, 2)

    def forward(self, x):
        h = functional.max_pool2d(self.norm(self.conv(x)).relu_(), 2).flatten(2).transpose(1, 2)
        h = h + self.attention(h, h, h, need_weights=False)[0]
        h = self.shared(torch.tanh(self.frozen(self.shared(h)).add_(h)))
        return self.readout(self.drop(h.mean(1)))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_the_ntk_is_autograds_and_the_module_is_left_alone():
    module, x = Everything().eval(), torch.randn(5, 2, 4, 4, requires_grad=True)
    before = copy.deepcopy(module.state_dict())
    one = ww.torch.single_network(module)
    assert_allclose(one.ntk(x), autograd_ntk(module, x), atol=1e-12)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


def test_really_training_is_sgd():
    module = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 8), nn.Linear(8, 1))
    module[2].weight.requires_grad_(False)
    x, y = torch.randn(9, 3), torch.randn(6)
    one = ww.torch.single_network(module)
    fit = one.trained(x[:6], y, ww.GradientDescent(0.05, 30), "simulated")
    expected = sgd(copy.deepcopy(module).double(), x[:6], y, 0.05, 30)(x[6:].double())
    found = pickle.loads(pickle.dumps(fit)).predict(x[6:]).mean
    assert_allclose(found, expected.detach()[:, 0], atol=1e-12)


def test_tokens_are_checked():
    module = nn.Sequential(nn.Embedding(7, 3, padding_idx=0), nn.Flatten(), nn.Linear(6, 1))
    one, x = ww.torch.single_network(module), torch.tensor([[0, 3], [6, 3], [1, 0]])
    assert_allclose(one.ntk(x), autograd_ntk(module, x), atol=1e-12)
    with pytest.raises(ww.InvalidInput, match="out of range"):
        one([[1, 7]])
    with pytest.raises(ww.InvalidInput, match="fractions"):
        one([[1, 0.5]])


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.Dropout(), r"1 \(Dropout\) is in training mode"),
        (nn.BatchNorm1d(2), r"1 \(BatchNorm1d\) is in training mode"),
        (Lambda(functional.dropout), "random numbers"),
        (Lambda(lambda h: h - h.mean(0)), "depends on the other rows"),
        (Lambda(lambda h: h if h.sum() > 0 else -h), "branches on a tensor's value"),
        (Lambda(lambda h: (h, h)), "one tensor"),
        (Lambda(lambda h: torch.fft.fft(h).real), "fft.*no rule"),
        (nn.Linear(5, 1), r"fails on rows of the shape \(3,\)"),
    ],
)
def test_what_cannot_be_right_is_refused(layer, message):
    with pytest.raises(ww.InvalidInput, match=message):
        ww.torch.single_network(nn.Sequential(nn.Linear(3, 2), layer))(np.eye(3))


def test_pytorch_is_needed_by_nothing_else():
    script = (
        "import sys; sys.modules['torch'] = None; import widthwise as ww; "
        "ww.SingleNetwork; ww.torch.network"
    )
    error = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert error.endswith('ww.torch.network needs PyTorch: pip install "widthwise[torch]".\n')
