"""The HTTP API and the `posterity` command."""
