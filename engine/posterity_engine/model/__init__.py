"""A request and its table, checked and turned into arrays."""
