"""The routes to a posterior."""
