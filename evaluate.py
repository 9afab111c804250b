"""The same as `carnet evaluate`. See `python evaluate.py --help`."""

import sys

from carnet.cli import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
