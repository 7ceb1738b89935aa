"""Python runs this before the daemon's first line. The worker needs no camera."""

import sys

if "edgerun-worker" not in sys.orig_argv:
    from tools.drill.driver import install

    install()
