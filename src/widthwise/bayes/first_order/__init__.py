"""The 1/width change of a posterior, by sampling neurons. Start at `expansion`."""
