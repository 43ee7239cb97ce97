"""A module's architecture as a `Network`, read from its `forward`."""

import inspect
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import fx, nn

from widthwise.core.errors import InvalidInput
from widthwise.networks import layers
from widthwise.networks.activations import NAMES, LeakyReLU, usual_name
from widthwise.networks.network import Network
from widthwise.networks.wiring import Wiring, listing
from widthwise.torch.single import require_deterministic
from widthwise.torch.weights import Variances, require_known_draws, weighted_layer

_WEIGHTED = nn.Linear, nn.Conv1d, nn.Conv2d
_UNCHANGED = {"contiguous", "clone", "float", "double", "to", "dropout1d", "dropout2d"}
_SIZES = {"size", "getattr", "dim"}
# The settings under which an activation is the one of that name.
_USUAL = {"alpha": 1, "beta": 1, "threshold": 20, "min_val": -1, "max_val": 1}


def network(
    module: nn.Module, *, weight_variance: Variances = None, bias_variance: Variances = None
) -> Network:
    """The ensemble of modules built like this one, as plain SGD trains them.

    It takes rows in PyTorch's layout. Frozen parameters are drawn anew but not trained.

    Args:
        weight_variance: For weights that are not PyTorch's default draw: fan_in times the variance
            of an entry, so 2 for He's. One number, or a dictionary by the layers' names.
        bias_variance: The variance of a bias, likewise.

    Raises:
        InvalidInput: A layer has no rule, or its weights are plainly not the default draw.
    """
    require_deterministic(module)
    reader = _Reader(module, weight_variance, bias_variance)
    path = reader.read()
    listed, steps = _listed(path), _in_order(path)
    weights = [step for step in steps if isinstance(step.layer, layers.Weighted)]
    for index, step in enumerate(weights):
        if any(step.name == other.name for other in weights[:index]):
            raise _no_rule(step.name, "its weights or its output are used twice")
    if not path or not isinstance(listed[-1], layers.Dense):
        raise _no_rule(path[-1].name if path else "The module", "the last layer must be a Linear")
    names = {place: step.name for (place, _), step in zip(listing(listed), steps, strict=True)}
    weighted = {name: each for name, each in module.named_modules() if type(each) in _WEIGHTED}
    require_known_draws(weighted, "weight", weight_variance)
    require_known_draws(weighted, "bias", bias_variance)
    try:
        return ModuleNetwork(
            *listed,
            parameterization="pytorch",
            channels_first=reader.channels_first,
            fan_ins=tuple((step.name, step.fan_in) for step in weights),
        )
    except InvalidInput as error:
        place, reason = re.match(r"([^,]*),(?:.*?: )?(.*)", str(error)).groups()  # type: ignore[union-attr]
        reason = reason.replace("its input is not", "an activation in it has an input that is not")
        reason = reason.replace("a Dense or a Conv", "a Linear or a convolution")
        raise _no_rule(names[place], reason.strip(" .")) from None


class ModuleNetwork(Network):
    """A `Network` that, like its module, takes only rows that give each layer its own fan_in."""

    def __init__(
        self,
        *listed: layers.Listed,
        parameterization: str = "ntk",
        output_scale: float = 1.0,
        channels_first: bool = False,
        fan_ins: tuple[tuple[str, int], ...] = (),
    ) -> None:
        self._describe(fan_ins=fan_ins)
        super().__init__(
            *listed,
            parameterization=parameterization,
            output_scale=output_scale,
            channels_first=channels_first,
        )

    def wiring(self, shape: tuple[int, ...] | None, **variances: Any) -> Wiring:
        wiring = super().wiring(shape, **variances)
        found = (each for _, each in listing(wiring) if isinstance(each.layer, layers.Weighted))
        for (name, own), wired in zip(self._arguments["fan_ins"], found, strict=False):
            if shape and (given := wired.layer.fan_in(wired.grid, wired.channels)) != own:
                raise InvalidInput(
                    f"{name} sums {own} inputs, but rows of the shape {shape} give it {given:g}. "
                    "They must be as the module takes them, channels first."
                )
        return wiring

    def replace(self, **changes: Any) -> "ModuleNetwork":
        return super().replace(**({"fan_ins": ()} if "layers" in changes else {}) | changes)

    def __repr__(self) -> str:
        return self._table(f"Network({self._changed_arguments('layers', 'fan_ins')})")


class _Step(NamedTuple):
    """One layer on the way to a value, or a number that multiplies it.

    Attributes:
        axes: Of the positions that are left after it; None if only the input can tell.
        branches: Of a sum, whose `layer` is None.
    """

    name: str
    layer: Any
    axes: int | None
    fan_in: int = 0
    branches: tuple["_Path", ...] = ()


_Path = tuple[_Step, ...]


class _Tracer(fx.Tracer):
    """It opens every layer without weights, so that one rule serves a module and its function."""

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return bool([*module.parameters(), *module.buffers()]) and super().is_leaf_module(
            module, name
        )


class _Reader:
    """Follows the traced `forward`, and keeps for each value the path of layers that made it."""

    def __init__(self, module: nn.Module, *variances: Variances) -> None:
        self._root, self._variances = nn.Sequential(module), variances
        self.channels_first = any(isinstance(each, _WEIGHTED[1:]) for each in module.modules())

    def read(self) -> _Path:
        for name, layer in self._root[0].named_modules():
            if layer._forward_hooks or layer._forward_pre_hooks:
                raise _no_rule(_shown(name, layer), "it has a forward hook")
        tracer = _Tracer()
        try:
            graph = tracer.trace(self._root)
        except Exception as error:  # a module's own code may raise anything
            name = self._name(list(tracer.module_stack.values()))
            raise _no_rule(name, f"its forward cannot be followed ({error})") from error
        shared = [id(each) for _, each in self._root.named_parameters(remove_duplicate=False)]
        paths: dict[fx.Node, _Path] = {}
        *nodes, output = graph.nodes
        for node in nodes:
            name = self._name(list(node.meta.get("nn_module_stack", {}).values()))
            inputs = [each for each in node.all_input_nodes if each in paths]
            operation = getattr(node.target, "__name__", str(node.target))
            if node.op == "placeholder":
                paths[node] = ()
            elif node.op == "get_attr":
                raise _no_rule(name, f"it uses {node.target.removeprefix('0.')} directly")
            elif node.op == "call_module":
                layer, path = self._root.get_submodule(node.target), paths[inputs[0]]
                if any(shared.count(id(each)) > 1 for each in layer.parameters()):
                    raise _no_rule(name, "its weights are shared")
                paths[node] = (*path, self._of_module(name, node.target[2:], layer, path))
            elif inputs and operation not in _SIZES:
                before, options = paths[inputs[0]], _options(node)
                options = fx.node.map_arg(options, paths.get)
                paths[node] = self._after(name, operation.strip("_"), before, options)
                if options.get("inplace") or operation.endswith("_"):
                    paths |= {each: paths[node] for each in paths if paths[each] is before}
        if not isinstance(result := output.args[0], fx.Node) or result not in paths:
            raise InvalidInput("The module must return one tensor.")
        return paths[result]

    def _name(self, stack: Sequence[tuple[str, type]]) -> str:
        name = stack[-1][0] if stack else "0"
        return _shown(name[2:], self._root.get_submodule(name))

    def _of_module(self, name: str, key: str, layer: nn.Module, path: _Path) -> _Step:
        axes = path[-1].axes if path else None
        if type(layer) in _WEIGHTED:
            if isinstance(layer, nn.Linear) and self.channels_first and axes != 0:
                raise _no_rule(name, "it acts on positions, not on channels")
            found = weighted_layer(key, layer, *self._variances)
            if found is None:
                raise _no_rule(name, "it has groups, a dilation or a padding without a rule")
            axes = axes if isinstance(layer, nn.Linear) else len(layer.kernel_size)
            return _Step(name, found, axes, layer.weight[0].numel())
        gains = isinstance(layer, nn.LayerNorm)
        raise _no_rule(name, "it has gains, unlike one with elementwise_affine=False" * gains)

    def _after(self, name: str, operation: str, path: _Path, options: dict[Any, Any]) -> _Path:
        """The path that follows from a function or a method. `options` has the first value at 0."""
        axes = path[-1].axes if path else None
        values = [value for key, value in options.items() if key != 0]
        both = [options.get(0), options.get(1)]
        numbers = [each for each in both if isinstance(each, int | float)]

        def then(layer: Any, axes: int | None = axes) -> _Path:
            return (*path, _Step(name, layer, axes))

        if operation.startswith("dropout") and options["training"] and options["p"]:
            raise _no_rule(name, "its dropout is in training mode; call module.eval() first")
        if operation in _UNCHANGED or operation == "dropout":
            return path
        if operation == "add" and not numbers and len(options) == 2:
            return _joined(name, *both)
        if (operation == "mul" and numbers) or (operation == "truediv" and both[1] in numbers):
            return then(float(numbers[0] if operation == "mul" else 1 / numbers[0]))
        readout = bool(path) and getattr(path[-1].layer, "width", 0) == 1
        if operation == "getitem" and readout and both[1] in ((slice(None), 0), (..., 0)):
            return path
        if operation in ("flatten", "view", "reshape", "squeeze"):
            shape = values[0] if values and isinstance(values[0], tuple | list) else values
            flattens = (
                (options.get(1, options.get("start_dim")), options.get(2, -1)) == (1, -1)
                if operation == "flatten"
                else operation != "squeeze" and len(shape) == 2
            )
            if (axes == 0 and (flattens or operation == "squeeze")) or (readout and not flattens):
                return path
            if flattens and options.get("end_dim", -1) == -1:
                return then(layers.Flatten(), 0)
        elif operation == "layer_norm" and options["weight"] is options["bias"] is None:
            covered = len(options["normalized_shape"] or ())  # None if it is read off a tensor
            if axes and covered > axes:
                return then(layers.LayerNorm("all", epsilon=options["eps"]))
            if covered == 1 and not (self.channels_first and axes != 0):
                return then(layers.LayerNorm(epsilon=options["eps"]))
        elif operation.startswith("adaptive_avg_pool"):
            if values[0] in (1, (1,), (1, 1), [1], [1, 1]):
                return then(layers.GlobalAvgPool(), 0)
        elif operation == "mean" and values:
            over = sorted(values[0]) if isinstance(values[0], tuple | list) else [values[0]]
            count = axes or len(over)
            first = 2 if self.channels_first else 1
            places = [*range(first, first + count)]
            if axes != 0 and over in (places, [place - count - 2 for place in places]):
                return then(layers.GlobalAvgPool(), 0)
        elif operation.startswith("avg_pool") and self.channels_first:
            keys = (
                "kernel_size",
                "stride",
                "padding",
                "ceil_mode",
                "count_include_pad",
                "divisor_override",
            )
            given: Any = [options.get(place, options.get(key)) for place, key in enumerate(keys, 1)]
            size, stride, padding, ceil_mode, with_padding, divisor = given
            if not (ceil_mode or divisor or (with_padding is False and padding)):
                pool = layers.AvgPool(size, stride or None, padding or "valid")
                return then(pool, int(operation[-2]))
        elif (activation := _activation(operation, options)) is not None:
            return then(activation)
        raise _no_rule(name, f"it calls {operation} in a way that has none")


def _options(node: fx.Node) -> dict[Any, Any]:
    """The arguments by place and, where Python knows their names, by name too."""
    options: dict[Any, Any] = dict(enumerate(node.args)) | dict(node.kwargs)
    if inspect.isfunction(node.target):
        bound = inspect.signature(node.target).bind(*node.args, **node.kwargs)
        bound.apply_defaults()
        options |= bound.arguments
    return options


def _activation(operation: str, options: dict[Any, Any]) -> Any:
    if operation == "leaky_relu":
        return LeakyReLU(options.get("negative_slope", options.get(1, 0.01)))
    if options.get("approximate") == "tanh":
        return "gelu_tanh"
    if (options.get("min_val"), options.get("max_val")) == (0, 6):
        return "relu6"
    if operation == "softplus":  # built in, so its arguments come without names
        options = {"beta": options.get(1, 1), "threshold": options.get(2, 20)} | options
    usual = all(options.get(key, value) == value for key, value in _USUAL.items())
    name = usual_name(operation)
    return name if usual and name in NAMES and name != "linear" else None


def _joined(name: str, first: Any, second: Any) -> _Path:
    """The sum of two paths, as one that ends in their two branches."""
    if not all(isinstance(each, tuple) for each in (first, second)):
        raise _no_rule(name, "it adds a value that is no layer's output")
    common = next(
        (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a is not b),
        min(len(first), len(second)),
    )

    def rank(branch: _Path) -> tuple[bool, int]:
        kinds = [step.layer for step in branch if not isinstance(step.layer, float)]
        return bool(kinds) and isinstance(kinds[-1], layers.Weighted | None), len(kinds)

    main, side = sorted((first[common:], second[common:]), key=rank, reverse=True)
    axes = main[-1].axes if main else None
    return (*first[:common], _Step(name, None, axes, branches=(main, side)))


def _listed(path: _Path) -> list[Any]:
    """The layers, with each number taken into the weights before it, or else those after it."""
    found: list[Any] = []
    waiting = None
    for step in path:
        if isinstance(step.layer, float):
            if found and isinstance(found[-1][1], layers.Weighted):
                found[-1][1] = _scaled(found[-1], step.layer, biases=True)
            else:
                waiting = step._replace(layer=step.layer * (waiting.layer if waiting else 1))
            continue
        found.append([step, step.layer])
        if step.branches:
            main, side = step.branches
            plain = all(isinstance(each.layer, float) for each in side)
            shortcut = math.prod(each.layer for each in side) if plain else _listed(side)
            found[-1][1] = layers.Residual(*_listed(main), shortcut=shortcut)
        if waiting and isinstance(step.layer, layers.Weighted):
            found[-1][1], waiting = _scaled(found[-1], waiting.layer, biases=False), None
        elif waiting and not isinstance(step.layer, layers.Flatten):
            break
    if waiting:
        raise _no_rule(waiting.name, "it multiplies by a number that stands beside no weights")
    return [layer for _, layer in found]


def _scaled(entry: list[Any], factor: float, biases: bool) -> layers.Weighted:
    step, layer = entry
    defaults = 1 / 3, 1 / (3 * step.fan_in), step.fan_in, 1.0
    numbers = {}
    for name, default in zip(layers.WEIGHT_NUMBERS, defaults, strict=True):
        if biases or name.startswith("weight"):
            own = getattr(layer, name)
            numbers[name] = factor**2 * (default if own is None else own)
    return layer.filled(**numbers)


def _in_order(path: _Path) -> list[_Step]:
    """The steps that are layers, in the order of `listing`."""
    found = []
    for step in path:
        if not isinstance(step.layer, float):
            found += [step, *(each for branch in step.branches for each in _in_order(branch))]
    return found


def _shown(name: str, layer: nn.Module) -> str:
    return f"{f'Layer {name!r}' if name else 'The module'} ({type(layer).__name__})"


def _no_rule(name: str, reason: str = "") -> InvalidInput:
    return InvalidInput(
        f"{name} has no rule{': ' * bool(reason)}{reason}. "
        "ww.torch.single_network(module) takes any module, with its very weights."
    )
