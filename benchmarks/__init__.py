"""Measurements against other packages. Run one as ``python -m benchmarks.ridge``.

With ``--tiny`` a script is a smoke test, and its figures mean nothing. The tests run every script
in that way, so pass whatever makes a new one slow through ``timing.select_size``.
"""
