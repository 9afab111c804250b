"""Speed and memory, as `make bench` prints them."""
