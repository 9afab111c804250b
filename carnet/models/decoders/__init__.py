"""Decoders: memory to words. `base.py` has the contract."""
