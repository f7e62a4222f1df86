"""The HTTP routes, a blueprint for each resource."""
