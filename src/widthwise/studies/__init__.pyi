from .findings import Claim as Claim
from .findings import Findings as Findings
from .registry import catalogue as catalogue
from .registry import reproduce as reproduce
