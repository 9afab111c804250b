"""Captioning with a trained model, and scoring it on a data set."""
