"""Finished runs: a report on one, and a comparison of several."""
