"""Image captioning for research."""
