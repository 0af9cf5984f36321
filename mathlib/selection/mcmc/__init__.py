"""Markov chain Monte Carlo over models, for any prior. ``docs/sampler.md`` explains the design."""
