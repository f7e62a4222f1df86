"""A model as a density for the sampler, in coordinates that its approximation makes nearly standard normal."""
