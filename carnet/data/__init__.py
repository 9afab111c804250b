"""Captions, images and features, from files to batches."""
