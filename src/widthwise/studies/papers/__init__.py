"""The papers' results as functions."""
