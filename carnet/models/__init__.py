"""Backbones, heads, attention and decoders, in plain PyTorch."""
