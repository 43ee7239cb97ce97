"""One module's stated errors beside its real training, and less usual layers beside autograd."""

import copy
import itertools
import sys

import numpy as np
import torch
from torch import nn

import widthwise as ww
from benchmarks.measure import print_cases, print_table
from validation.modules import Lambda, autograd_ntk, mlp, sgd


def stated_errors():
    """For each formula and training: the error stated, and that on fresh rows."""
    x = torch.randn(120, 4, dtype=torch.float64)
    train, test = x[:20], x[20:]
    for activation in nn.Tanh, nn.ReLU:
        module = mlp(4, 96, 2, 1, activation).double()
        one = ww.torch.single_network(module)
        top = np.linalg.eigvalsh(one.ntk(train, trace=True))[-1]
        for size, (rate, steps) in itertools.product((0.1, 1), [(1.7, 5), (1, 40), (0.5, 600)]):
            y = size * torch.sin(train[:, 0] + train[:, 1] * train[:, 2])
            real = sgd(copy.deepcopy(module), train, y, rate / top, steps)(test).detach()[:, 0]
            move = np.linalg.norm(real.numpy() - one(test)[:, 0])
            for method in "linear", "first-order", "auto":
                fit = one.trained(train, y, ww.GradientDescent(rate / top, steps), method)
                error = np.linalg.norm(fit.predict(test).mean - real.numpy()) / move
                shown = f"auto: {fit.method}" if method == "auto" else method
                yield activation.__name__, size, steps, shown, fit.error.mean, float(error)


def unusual_modules():
    def in_place(h):
        h = h.clone()
        h[:, 0] = h[:, 1] * 2
        return torch.cat([h.max(1).values, h.std(1), h.abs().sum(1)], 1)

    images = nn.Sequential(
        *(nn.Conv2d(2, 4, 3, dilation=2, padding=2, padding_mode="reflect"), nn.GroupNorm(2, 4)),
        *(nn.SiLU(), nn.ConvTranspose2d(4, 2, 2, 2, groups=2), nn.InstanceNorm2d(2), nn.PReLU()),
        *(nn.MaxPool2d(3, 2, ceil_mode=True), nn.AvgPool2d(2, 2, 1, count_include_pad=False)),
        *(nn.Upsample(scale_factor=2), nn.AdaptiveAvgPool2d((2, 4)), nn.Flatten()),
    )
    encoder = nn.TransformerEncoderLayer(4, 2, 6, activation="gelu", batch_first=True)
    recurrent = Lambda(lambda x, cell: cell(x)[0][:, -1], nn.LSTM(4, 3, batch_first=True))
    signal = nn.Conv1d(3, 3, 3, padding="same"), nn.ELU(), nn.MaxPool1d(2), Lambda(in_place)
    return {
        "images": (images, (2, 4, 4)),
        "transformer": (nn.Sequential(encoder, nn.Flatten(), nn.Linear(12, 2)), (3, 4)),
        "LSTM": (recurrent, (3, 4)),
        "writes in place": (nn.Sequential(*signal, nn.LogSoftmax(1)), (3, 4)),
    }


def distances_from_autograd():
    for name, (module, shape) in unusual_modules().items():
        x = torch.randn(2, *shape)
        found, expected = ww.torch.single_network(module.eval()).ntk(x), autograd_ntk(module, x)
        yield name, float(np.abs(found - expected).max() / np.abs(expected).max())


if __name__ == "__main__":
    torch.manual_seed(0)
    print("## One module\n\nThe NTK of modules with less usual layers.\n")
    print_table(["module", "distance from autograd's"], distances := [*distances_from_autograd()])
    errors = [*stated_errors()]
    ratios = [real / stated for *_, stated, real in errors if stated > 0]
    print(
        "`SingleNetwork.trained` beside `torch.optim.SGD`, for MLPs of 2 x 96 on 20 rows. In the "
        f"{len(ratios)} answers by formula that state an error, the real one is "
        f"{min(ratios):.2f} to {max(ratios):.2f} times that.\n"
    )
    print_cases(["activation", "targets", "steps", "method", "stated", "real"], errors)
    understated = any(real > 2 * stated + 1e-9 for *_, stated, real in errors)
    sys.exit(understated or not all(distance < 1e-6 for _, distance in distances))
