"""Deep shaped networks, as a series in 1/width."""
