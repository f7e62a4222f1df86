"""The parts of the `posterity` command."""
