"""Parse a model formula, and evaluate its expressions on a table."""
