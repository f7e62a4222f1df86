"""Prior distributions, and their use on coefficients and hyperparameters."""
