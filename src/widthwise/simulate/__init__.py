"""Real networks: the ground truth for every prediction. Nothing here uses the theory."""

from widthwise.simulate.prior_draws import PriorDraws, prior
from widthwise.simulate.sampling.sampled import SimulatedPosterior, posterior, posterior_work
from widthwise.simulate.single import RealNetwork, network
from widthwise.simulate.trainers.simulated import SimulatedEnsemble
from widthwise.simulate.training import trained, trained_work

__all__ = [
    "PriorDraws",
    "RealNetwork",
    "SimulatedEnsemble",
    "SimulatedPosterior",
    "network",
    "posterior",
    "posterior_work",
    "prior",
    "trained",
    "trained_work",
]
