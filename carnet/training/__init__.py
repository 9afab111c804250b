"""Training, on Lightning. No other package imports it."""
