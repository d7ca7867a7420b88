"""The same as `mdm train`."""

import sys

from mdm.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
