"""Markov chains for any log density. Nothing here knows of formulas, families or data."""
