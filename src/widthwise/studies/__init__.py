"""The theory put to work: tuning, advice, verification and the papers' results."""
