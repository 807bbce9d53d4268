"""Specs, plans, task graphs, the store and clusters. It knows nothing of vision."""
