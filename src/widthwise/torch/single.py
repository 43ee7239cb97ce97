"""One PyTorch module, with its very weights."""

from typing import Any

import jax
import numpy as np
import torch
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd

from widthwise.core.arrays import Floats
from widthwise.core.errors import InvalidInput
from widthwise.torch.conversion import Converted
from widthwise.training.single.network import SingleNetwork


def single_network(module: torch.nn.Module) -> SingleNetwork:
    """The `SingleNetwork` of a module whose rows do not interact, from a copy of it as it is now.

    Parameters that do not require a gradient stay frozen. Rows are in PyTorch's own layout.

    Raises:
        InvalidInput: Dropout or batch norm is in training mode, or nothing is left to train.
    """
    require_deterministic(module)
    return _ModuleNetwork(Converted(module))


def require_deterministic(module: torch.nn.Module) -> None:
    """Refuse what is not a module, and layers whose output depends on chance or on other rows."""
    if not isinstance(module, torch.nn.Module):
        raise InvalidInput(f"module must be a torch.nn.Module, not {type(module).__name__}.")
    for name, layer in module.named_modules():
        shown = f"{name or 'The module'} ({type(layer).__name__})"
        if any(map(torch.nn.parameter.is_lazy, layer.parameters(recurse=False))):
            raise InvalidInput(f"{shown} has no weights yet: call the module on some rows first.")
        if isinstance(layer, _BatchNorm) and layer.running_mean is None:
            raise InvalidInput(f"{shown} keeps no running statistics, so its rows interact.")
        if layer.training and (
            isinstance(layer, _BatchNorm) or (isinstance(layer, _DropoutNd) and layer.p)
        ):
            raise InvalidInput(
                f"{shown} is in training mode, where a row's output depends on chance or on other "
                "rows: call module.eval() first."
            )


class _ModuleNetwork(SingleNetwork):
    def __init__(self, converted: Converted) -> None:
        if not (trained := converted.tensors(trained=True)):
            raise InvalidInput("The module has no parameter that requires a gradient.")
        super().__init__(jax.tree_util.Partial(converted, converted.tensors(False)), trained)
        self._converted = converted

    def _as_rows(self, x: Any, name: str = "x", shape: tuple[int, ...] | None = None) -> Floats:
        """JAX would round a token, or clip one that is out of range, in silence."""
        x = super()._as_rows(x, name, shape)
        if self._converted.takes_tokens(x.shape[1:]):
            if (x != np.round(x)).any():
                raise InvalidInput(f"The module takes whole numbers, but {name} has fractions.")
            flat = x.reshape(len(x), -1)
            self._converted.in_torch(x[np.union1d(flat.argmin(axis=0), flat.argmax(axis=0))])
        return x

    def _together(self, x: Floats) -> Floats:
        """PyTorch's own outputs, which check the conversion too."""
        return self._converted.in_torch(x)
