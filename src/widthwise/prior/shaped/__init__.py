"""The prior of shaped networks: features, moments and the graph process."""
