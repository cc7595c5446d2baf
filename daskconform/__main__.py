"""`python -m daskconform` is the command line."""

import sys

from daskconform.cli import main

if __name__ == "__main__":
    sys.exit(main())
