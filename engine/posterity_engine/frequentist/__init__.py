"""Maximum likelihood and REML, by the approximation's own kernels with the priors taken away."""
