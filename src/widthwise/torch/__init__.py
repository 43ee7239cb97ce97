"""PyTorch modules as networks. Only this package imports PyTorch, and only once it is used."""

import importlib.util
from typing import Any

import lazy_loader

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if name in __all__ and importlib.util.find_spec("torch") is None:
        raise ImportError(f'ww.torch.{name} needs PyTorch: pip install "widthwise[torch]".')
    return _load(name)
