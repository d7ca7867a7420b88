"""The same as `mdm evaluate`."""

import sys

from mdm.cli import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
