"""Ensembles of real trained networks. Start at `ensemble`."""
