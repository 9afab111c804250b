"""The same as `carnet predict`. See `python predict.py --help`."""

import sys

from carnet.cli import main

if __name__ == "__main__":
    sys.exit(main(["predict", *sys.argv[1:]]))
