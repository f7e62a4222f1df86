"""Latent effects: terms with many coefficients that share a prior governed by hyperparameters."""
