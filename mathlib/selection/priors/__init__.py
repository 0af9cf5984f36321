"""The built-in priors on the slopes, each with its ``Slab``."""
