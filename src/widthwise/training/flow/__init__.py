"""The ensemble under gradient flow, by training sampled neurons. Start at `expansion`."""
