"""The ensemble of trained networks."""
