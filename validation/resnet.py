"""The pretrained `timm/resnet18.a1_in1k` on small images: its traced NTK, and a fine-tuning.

Its head keeps the first ten classes. `python -m validation.resnet 1000` traces all of them.
"""

import copy
import sys
import time

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from sklearn.datasets import load_digits
from torch import nn

import widthwise as ww
from benchmarks.measure import peak_gigabytes, print_table
from validation.modules import sgd

IMAGES, TUNED, STEPS = 200, 16, 8


class Block(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        stride = after // before
        self.conv1, self.bn1 = nn.Conv2d(before, after, 3, stride, 1, bias=False), norm(after)
        self.conv2, self.bn2 = nn.Conv2d(after, after, 3, 1, 1, bias=False), norm(after)
        side = (nn.Conv2d(before, after, 1, stride, bias=False), norm(after)) if stride > 1 else ()
        self.downsample = nn.Sequential(*side)

    def forward(self, x):
        h = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        h += self.downsample(x)
        return h.relu_()


norm = nn.BatchNorm2d


def pretrained(classes):
    """With timm's names, so that its weights load strictly."""
    net = nn.Sequential()
    net.conv1, net.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), norm(64)
    net.act1, net.maxpool = nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    for index, (before, after) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        net.add_module(f"layer{index}", nn.Sequential(Block(before, after), Block(after, after)))
    net.pool, net.flatten, net.fc = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, classes)
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    net.load_state_dict(weights | {key: weights[key][:classes] for key in ("fc.weight", "fc.bias")})
    return net.double().eval()


def traced_by_autograd(module, x):
    total, outputs = 0, [module(row[None])[0] for row in x]
    for pair in zip(*outputs, strict=True):
        gradients = (
            torch.autograd.grad(f, [*module.parameters()], retain_graph=True) for f in pair
        )
        flat = torch.stack([nn.utils.parameters_to_vector(each) for each in gradients])
        total += flat @ flat.T
    return total.numpy() / len(outputs[0])


def main(classes=10):
    digits, module = load_digits(), pretrained(classes)
    x = torch.tensor(digits.images[:IMAGES, None] / 8 - 1).expand(-1, 3, -1, -1)
    x = nn.functional.interpolate(x, 32, mode="bilinear")
    start, one = time.process_time(), ww.torch.single_network(module)
    kernel = one.ntk(x, trace=True)
    seconds, memory, checked = time.process_time() - start, peak_gigabytes(), [3, IMAGES - 1]
    miss = np.abs(
        kernel[np.ix_(checked, checked)] / traced_by_autograd(module, x[checked]) - 1
    ).max()
    print(
        f"## A pretrained ResNet-18\n\nThe traced NTK of `timm/resnet18.a1_in1k`, with its first "
        f"{classes} classes, on {IMAGES} images of 32x32. Then {STEPS} steps of fine-tuning on "
        f"{TUNED} of them are predicted, and really run.\n"
    )
    print_table(
        ["processor seconds", "peak GB", "from autograd"], [[seconds, memory, f"{miss:.0e}"]]
    )

    train, test = x[:TUNED], x[TUNED : 3 * TUNED]
    y = one(train) + np.eye(classes)[digits.target[:TUNED]]  # raise each image's own logit by 1
    rate = 0.2 / np.linalg.eigvalsh(kernel[:TUNED, :TUNED])[-1] / classes
    fit = one.trained(train, y, ww.GradientDescent(rate, STEPS), "linear")
    real = sgd(copy.deepcopy(module), train, y, rate, STEPS)(test).detach().numpy()
    error = np.linalg.norm(fit.predict(test).mean - real) / np.linalg.norm(real - one(test))
    print_table(["fine-tuning", "stated error", "real error"], [["linear", fit.error.mean, error]])
    return memory < 4 and miss < 1e-6 and error < min(2 * fit.error.mean, 0.25)


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
