"""`python -m tilefold` is the `tilefold` command."""

import sys

from tilefold.cli import main

sys.exit(main())
