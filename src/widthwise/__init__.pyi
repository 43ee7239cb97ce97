from . import plots as plots
from . import simulate as simulate
from . import sklearn as sklearn
from . import studies as studies
from . import traceable as traceable
from .bayes.posterior import posterior as posterior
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
from .prior.couplings import Couplings as Couplings
from .prior.couplings import couplings as couplings
from .prior.kernels import Kernels as Kernels
from .prior.kernels import kernels as kernels
from .training.curves import training_curve as training_curve
from .training.loss import expected_loss as expected_loss
from .training.projectors import projectors as projectors
from .training.single_network import SingleNetwork as SingleNetwork
from .training.trained import trained as trained

__version__: str
