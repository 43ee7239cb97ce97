"""A module's forward pass as a JAX function, from the core operations that it runs on one row."""

import contextlib
import copy
import operator
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import Array
from torch import fx
from torch._decomp import decomposition_table
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel

from widthwise.core.arrays import Floats
from widthwise.core.errors import InvalidInput
from widthwise.torch.operations import OPERATIONS, RESHAPES

# Tried in turn. A module that casts to float32 is traced in it, and still converted to float64.
_ROW_TYPES = torch.float64, torch.float32, torch.int64


class Converted:
    """`apply(parameters, x)` for a private float64 copy of a module, traced once for each shape."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = _copied(module).to("cpu", torch.float64)
        self._graphs: dict[tuple[int, ...], tuple[fx.GraphModule, torch.dtype]] = {}

    def tensors(self, trained: bool) -> dict[str, np.ndarray]:
        """By name, the parameters that are trained, or else all other parameters and buffers."""
        named = *self._module.named_parameters(), *self._module.named_buffers()
        return {
            name: each.numpy(force=True) for name, each in named if each.requires_grad == trained
        }

    def __call__(self, fixed: dict[str, Array], trained: dict[str, Array], x: Array) -> Array:
        graph, dtype = self._traced(x.shape[1:])
        tensors = fixed | trained
        values = [tensors[name] for name in sorted(tensors)]
        rows = x if dtype.is_floating_point else jnp.round(x).astype(int)
        outputs = jax.vmap(lambda row: _run(graph, [*values, row[None]]))(rows)
        return outputs.reshape(len(x), *outputs.shape[2:])

    def in_torch(self, x: Floats) -> Floats:
        """What the module itself gives for these rows."""
        dtype = self._traced(x.shape[1:])[1]
        try:
            with self._running(dtype) as module:
                return module(torch.tensor(x).to(dtype)).numpy()
        except (IndexError, RuntimeError) as error:
            raise InvalidInput(f"The module fails on these rows: {error}") from error

    def takes_tokens(self, shape: tuple[int, ...]) -> bool:
        return not self._traced(shape)[1].is_floating_point

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_graphs": {}}

    def _traced(self, shape: tuple[int, ...]) -> tuple[fx.GraphModule, torch.dtype]:
        """The graph for one row, and whether that is of real numbers or of whole ones."""
        failures = []
        for dtype in () if shape in self._graphs else _ROW_TYPES:
            try:
                with self._running(dtype) as module:
                    self._graphs[shape] = _trace(module, torch.zeros(1, *shape, dtype=dtype)), dtype
                break
            except InvalidInput:
                raise
            except Exception as error:  # a module's own code may raise anything
                failures.append(error)
        if shape not in self._graphs:
            reason = str(failures[0]).partition("\n")[0]
            if "_local_scalar_dense" in reason:
                reason = "it branches on a tensor's value; use torch.where"
            raise InvalidInput(
                f"The module fails on rows of the shape {shape}: {reason}"
            ) from failures[0]
        return self._graphs[shape]

    @contextlib.contextmanager
    def _running(self, row_type: torch.dtype) -> Iterator[torch.nn.Module]:
        """A copy to run, since a forward pass may write to it, with attention as plain products."""
        real = row_type if row_type.is_floating_point else torch.float64
        fast, default = torch.backends.mha.get_fastpath_enabled(), torch.get_default_dtype()
        torch.backends.mha.set_fastpath_enabled(False)
        torch.set_default_dtype(real)
        try:
            with torch.no_grad(), torch.random.fork_rng([]), sdpa_kernel(SDPBackend.MATH):
                yield _copied(self._module).to(real)
        finally:
            torch.backends.mha.set_fastpath_enabled(fast)
            torch.set_default_dtype(default)


def _copied(module: torch.nn.Module) -> torch.nn.Module:
    """PyTorch will not copy a result that a layer has kept, unless it is detached."""
    kept = (each for layer in module.modules() for each in vars(layer).values())
    results = (each for each in kept if isinstance(each, torch.Tensor) and not each.is_leaf)
    return copy.deepcopy(module, {id(each): each.detach().clone() for each in results})


def _trace(module: torch.nn.Module, row: torch.Tensor) -> fx.GraphModule:
    named = dict([*module.named_parameters(), *module.named_buffers()])
    names = sorted(named)

    def forward(*values: torch.Tensor) -> torch.Tensor:
        tensors = dict(zip(names, values[:-1], strict=True))
        output = torch.func.functional_call(module, tensors, values[-1].clone())
        if not isinstance(output, torch.Tensor):
            raise InvalidInput(
                f"The module must return one tensor, not a {type(output).__name__}: "
                "wrap it in a module that picks one."
            )
        return output

    known = {"as_strided", *OPERATIONS, *RESHAPES}
    unknown = (op for op in decomposition_table if _name(op) not in known and not _writes(op))
    table = {op: decomposition_table[op] for op in unknown}
    table[torch.ops.aten.native_batch_norm.default] = _batch_norm
    arguments = [*(named[name].detach() for name in names), row]
    graph = make_fx(forward, table)(*arguments)
    # Some decompositions write in place, so writes are removed once they have all run.
    if any(_writes(node.target) for node in graph.graph.nodes):
        graph = make_fx(torch.func.functionalize(graph), table)(*arguments)
    graph.graph.eliminate_dead_code()
    _require_rules(graph)
    return graph


def _batch_norm(
    x: Any, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, *settings: float
) -> Any:
    aten = torch.ops.aten
    if training:  # as instance norm does, within one row
        rule = decomposition_table[aten.native_batch_norm.default]
        return rule(x, weight, bias, mean, variance, training, *settings)
    return aten._native_batch_norm_legit_no_training(x, weight, bias, mean, variance, *settings)


def _name(operation: Any) -> str:
    """Without its overload. The lowest operations share some names, but not their arguments."""
    name = operation.__name__.partition(".")[0]
    lowest = getattr(operation, "namespace", "") == "prims"
    return f"prims.{name}" if lowest and name != "convert_element_type" else name


def _writes(operation: Any) -> bool:
    return hasattr(operation, "_schema") and operation._schema.is_mutable


def _require_rules(graph: fx.GraphModule) -> None:
    """Work out what depends on no input, such as a mask, and refuse the rest if it has no rule."""
    values: dict[fx.Node, Any] = {}
    for node in graph.graph.nodes:
        name = _name(node.target) if node.op == "call_function" else ""
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            raise InvalidInput(
                f"The module draws random numbers ({name}), as dropout does in training mode: "
                "call module.eval() first."
            )
        if node.op == "get_attr":
            values[node] = operator.attrgetter(node.target)(graph)
        elif name and all(each in values for each in node.all_input_nodes):
            arguments, options = fx.node.map_arg((node.args, node.kwargs), values.get)
            values[node] = node.target(*arguments, **options)
        elif name and name not in {"getitem", "as_strided", *RESHAPES, *OPERATIONS}:
            raise InvalidInput(f"The module uses the operation {node.target}, which has no rule.")
    for node, value in values.items():
        node.meta["constant"] = jax.tree.map(lambda each: each.numpy(force=True), value)


def _restrided(x: Array, traced: torch.Tensor, size: list[int], stride: list[int]) -> Array:
    """`as_strided`, as decompositions use it: to rearrange all of a tensor."""

    def places(shape: Any, steps: Any) -> np.ndarray:
        return np.array(steps, int) @ np.indices(shape).reshape(len(shape), -1)

    held, wanted = places(x.shape, traced.stride()), places(size, stride)
    if np.array_equal(held, wanted):
        return x.reshape(size)
    if not np.array_equal(np.unique(held), np.unique(wanted)):
        raise InvalidInput("The module uses as_strided on a part of a tensor, which has no rule.")
    order = np.argsort(held)
    return x.ravel()[order[np.searchsorted(held[order], wanted)]].reshape(size)


def _run(graph: fx.GraphModule, arguments: list[Array]) -> Array:
    values: dict[fx.Node, Any] = {}
    waiting = iter(arguments)
    *nodes, output = graph.graph.nodes
    for node in nodes:
        operands, options = fx.node.map_arg((node.args, node.kwargs), values.get)
        traced = node.meta.get("val")
        if node.op == "placeholder":
            value = next(waiting)
        elif "constant" in node.meta:
            value = jax.tree.map(jnp.asarray, node.meta["constant"])
        elif node.target is operator.getitem:
            value = operands[0][operands[1]]
        elif (name := _name(node.target)) in RESHAPES:
            value = operands[0].reshape(tuple(traced.shape))
        elif name == "as_strided":
            value = _restrided(operands[0], node.all_input_nodes[0].meta["val"], *operands[1:3])
        else:
            value = OPERATIONS[name](*operands, **options)
        if isinstance(traced, torch.Tensor):  # every real number is float64, even after .float()
            real = traced.dtype.is_floating_point
            value = jnp.asarray(value, float if real else str(traced.dtype).removeprefix("torch."))
        values[node] = value
    return values[output.all_input_nodes[0]]
