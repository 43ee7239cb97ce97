"""The posterior from short, unadjusted chains on the hidden weights."""
