"""Networks at initialisation: kernels, couplings and the graph process."""
