"""The ways to an answer, and the one rule that chooses among them."""
