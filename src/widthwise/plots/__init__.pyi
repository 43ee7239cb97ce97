from .findings import plot_findings as plot_findings
from .predictions import plot_predictions as plot_predictions
from .predictions import plot_probabilities as plot_probabilities
from .verification import plot_verification as plot_verification
