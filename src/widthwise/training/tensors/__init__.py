"""The ensemble at the end of training, from the tensors of couplings."""
