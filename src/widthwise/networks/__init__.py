"""Descriptions of networks and of how they are trained, shared by theory and simulators."""
