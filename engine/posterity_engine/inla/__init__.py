"""The nested approximation: Laplace's method, refined by expectation propagation, on a hyperparameter lattice."""
