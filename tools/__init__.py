"""Support for run.py, which may import only the standard library, and maintenance scripts."""
