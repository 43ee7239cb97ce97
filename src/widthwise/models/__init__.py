"""Real networks as JAX functions of their parameters: forward pass, pull-back and empirical NTK."""
