from .advice import plot_advice as plot_advice
from .findings import plot_findings as plot_findings
from .predictions import plot_predictions as plot_predictions
from .predictions import plot_probabilities as plot_probabilities
from .slices import plot_slice as plot_slice
from .training import plot_training_curve as plot_training_curve
from .verification import plot_verification as plot_verification
