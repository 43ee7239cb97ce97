"""PyTorch modules, and PyTorch's own answers for them."""

import copy

import torch
from torch import nn


class Lambda(nn.Module):
    """`function(x, *layers)` as a module."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def mlp(features, width, depth, outputs, activation=nn.ReLU):
    sizes = [features] + [width] * depth
    hidden = [each for size in sizes[:-1] for each in (nn.Linear(size, width), activation())]
    return nn.Sequential(*hidden, nn.Linear(width, outputs))


def autograd_ntk(module, x):
    """(rows, outputs, rows, outputs) in float64, from one backward pass for each row and output."""
    module, x = copy.deepcopy(module).double(), torch.as_tensor(x).detach()
    trained = [each for each in module.parameters() if each.requires_grad]
    gradients = []
    for row in x.double() if x.is_floating_point() else x:
        for output in module(row[None].clone()).ravel():
            parts = torch.autograd.grad(output, trained, retain_graph=True, materialize_grads=True)
            gradients.append(torch.cat([part.ravel() for part in parts]))
    jacobian = torch.stack(gradients)
    return (jacobian @ jacobian.T).reshape(2 * (len(x), len(jacobian) // len(x))).numpy()


def sgd(module, x, y, rate, steps):
    """`module`, after `torch.optim.SGD` on half the summed squared error."""
    dtype = next(module.parameters()).dtype
    x, y = torch.as_tensor(x, dtype=dtype), torch.as_tensor(y, dtype=dtype)
    optimizer = torch.optim.SGD(module.parameters(), lr=rate)
    for _ in range(steps):
        optimizer.zero_grad()
        (((module(x).reshape(y.shape) - y) ** 2).sum() / 2).backward()
        optimizer.step()
    return module
