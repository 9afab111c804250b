"""What `decoders/language_model.py` needs to run a causal language model from transformers."""
