"""The exact posterior of real networks. Start at `sampled`."""
