"""The networks that are timed, written once for both libraries."""

import types
from typing import NamedTuple

WEIGHT_VARIANCE, BIAS_VARIANCE = 2.0, 0.1


class Case(NamedTuple):
    """`layers(kit)` on so many rows of this shape. The peer tries each of the `batches`."""

    layers: object
    shape: tuple
    rows: int
    batches: tuple


def five_convolutions(activation, head):
    return lambda kit: [*[kit.conv(), getattr(kit, activation)] * 5, getattr(kit, head)]


def myrtle(kit):
    block = kit.conv(), kit.relu
    return [*block, *block, kit.pool(), *block, kit.pool(), *block, kit.mean]


def wide_resnet(kit):
    def group(stride):
        first = kit.relu, kit.conv(stride=stride), kit.relu, kit.conv()
        plain = kit.residual([kit.relu, kit.conv(), kit.relu, kit.conv()])
        return kit.residual(first, kit.conv(stride=stride)), plain

    return [kit.conv(), *group(1), *group(2), *group(2), kit.relu, kit.mean]


def transformer(kit):
    attend = kit.residual([kit.norm, kit.attention()])
    expand = kit.residual([kit.norm, kit.dense(), kit.gelu, kit.dense()])
    return [kit.dense(), attend, expand, attend, expand, kit.mean]


def overlapping_pools(kit):
    block = kit.conv(size=(5,)), kit.relu
    return [*block, kit.pool((3,), (2,)), *block, kit.pool((3,), (2,)), *block, kit.mean]


IMAGE, SMALL = (32, 32, 3), (16, 16, 3)
CASES = {
    "five `Conv`, `Flatten`": Case(
        five_convolutions("relu", "flatten"), IMAGE, 960, (4, 8, 16, 64)
    ),
    "five `Conv`, `GlobalAvgPool`": Case(five_convolutions("relu", "mean"), SMALL, 144, (1, 2, 4)),
    "Myrtle-5": Case(myrtle, IMAGE, 48, (1, 2)),
    "wide ResNet, 13 `Conv` deep": Case(wide_resnet, SMALL, 144, (1, 4)),
    "two transformer blocks": Case(transformer, (32, 16), 240, (8, 32)),
    "five `Conv` with erf, `Flatten`": Case(
        five_convolutions("erf", "flatten"), IMAGE, 480, (8, 32)
    ),
    "the same with GELU": Case(five_convolutions("gelu", "flatten"), IMAGE, 480, (8, 32)),
    "five `Conv`, `GlobalAvgPool`, as for digits": Case(
        five_convolutions("relu", "mean"), (8, 8, 1), 288, (4, 16)
    ),
    "three 1-D `Conv`, overlapping pools": Case(overlapping_pools, (64, 2), 384, (8, 32)),
}


def our_network(layers):
    import widthwise as ww
    from widthwise import layers as ours

    numbers = {"weight_variance": WEIGHT_VARIANCE, "bias_variance": BIAS_VARIANCE}
    kit = types.SimpleNamespace(
        dense=lambda: ours.Dense(**numbers),
        conv=lambda size=3, stride=1: ours.Conv(None, size, stride, **numbers),
        pool=ours.AvgPool,
        attention=lambda: ours.Attention(**numbers),
        residual=lambda layers, shortcut=1.0: ours.Residual(*layers, shortcut=shortcut),
        norm=ours.LayerNorm(),
        flatten=ours.Flatten(),
        mean=ours.GlobalAvgPool(),
        **{name: name for name in ("relu", "erf", "gelu")},
    )
    return ww.Network(*layers(kit), kit.dense())


def peer_kernel(layers, stax):
    weight, bias = WEIGHT_VARIANCE**0.5, BIAS_VARIANCE**0.5

    def conv(size=(3, 3), stride=1):
        return stax.Conv(1, size, (stride,) * len(size), "SAME", W_std=weight, b_std=bias)

    def residual(layers, shortcut=None):
        branches = stax.parallel(stax.serial(*layers), shortcut or stax.Identity())
        return stax.serial(stax.FanOut(2), branches, stax.FanInSum())

    kit = types.SimpleNamespace(
        dense=lambda: stax.Dense(1, W_std=weight, b_std=bias),
        conv=conv,
        pool=lambda size=(2, 2), stride=(2, 2): stax.AvgPool(size, stride),
        attention=lambda: stax.GlobalSelfAttention(1, 1, 1, 1, W_out_std=weight, b_std=bias),
        residual=residual,
        norm=stax.LayerNorm(),
        flatten=stax.Flatten(),
        mean=stax.GlobalAvgPool(),
        relu=stax.Relu(),
        erf=stax.Erf(),
        gelu=stax.Gelu(),
    )
    return stax.serial(*layers(kit), kit.dense())[2]
