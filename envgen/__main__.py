"""The program's entry point."""

import gc
import sys


def main() -> None:
    """Load the command line and run it. Ctrl-C during the loading ends it as quietly as at any later time."""
    # Start-up makes many objects and no garbage, so sweeping them is wasted.
    gc.set_threshold(50_000)
    try:
        from envgen import cli

        cli.main()
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
