"""The statistics of Posterity: table and formula, to model, to posterior, to result."""
