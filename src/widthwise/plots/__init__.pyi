from .findings import plot_findings as plot_findings
from .predictions import plot_predictions as plot_predictions
from .predictions import plot_probabilities as plot_probabilities
