"""The command that compares runs: `python -m impala.plot runs/* --output=curves.png`."""

import argparse
import sys
from collections.abc import Sequence

from impala.config.paths import absolute, unused
from impala.errors import UserError
from impala.reporting.console import say
from impala.reporting.curves import draw, is_own_picture
from impala.storage.folder import RunFolder


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="impala-plot",
        description="Plots runs together. Those that differ only in their seed share a band.",
    )
    parser.add_argument("logdirs", nargs="+", metavar="LOGDIR")
    parser.add_argument("--output", help="a .png, .svg or .pdf file; the default is curves.png")
    parser.add_argument("--axis", choices=("frames", "seconds"), default="frames")
    flags = parser.parse_args(arguments)
    default = unused(absolute("curves.png"), may_replace=is_own_picture)
    output = absolute(flags.output) if flags.output else default
    if output.suffix.lower() not in (".png", ".svg", ".pdf"):
        parser.error("--output must end in .png, .svg or .pdf")
    try:
        draw([RunFolder(absolute(logdir)) for logdir in flags.logdirs], output, flags.axis)
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    say(f"Wrote {output}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
