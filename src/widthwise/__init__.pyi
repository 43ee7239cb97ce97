from .core.errors import InvalidInput as InvalidInput
from .core.errors import OutOfRange as OutOfRange
from .core.errors import WidthwiseError as WidthwiseError
from .core.results import Prediction as Prediction
from .networks.activations import LeakyReLU as LeakyReLU
from .networks.algorithms import DirectOptimization as DirectOptimization
from .networks.algorithms import GradientDescent as GradientDescent
from .networks.algorithms import GradientFlow as GradientFlow
from .networks.criticality import critical_point as critical_point
from .networks.mlp import MLP as MLP
from .networks.mlp import ShapedMLP as ShapedMLP

__version__: str
