"""Backbones: pixels to raw regions. `base.py` has the contract."""
