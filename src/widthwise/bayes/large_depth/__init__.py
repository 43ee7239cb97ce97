"""The closed forms of first order for deep shaped networks."""
