"""The papers' results as functions, and the studies that put them to work on data."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
