"""Averages of activations over correlated Gaussians."""
