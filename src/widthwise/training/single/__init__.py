"""The end of training of one given network."""
