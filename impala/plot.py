"""The command that compares runs: `python -m impala.plot runs/* --output=curves.png`."""

import argparse
import sys
from collections.abc import Sequence

from impala.errors import UserError
from impala.paths import absolute
from impala.runs.curves import draw
from impala.runs.folder import RunFolder


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="impala-plot",
        description="Plots runs together. Those that differ only in their seed share a band.",
    )
    parser.add_argument("logdirs", nargs="+", metavar="LOGDIR")
    parser.add_argument("--output", default="curves.png", help="a .png, .svg or .pdf file")
    parser.add_argument("--axis", choices=("frames", "seconds"), default="frames")
    flags = parser.parse_args(arguments)
    output = absolute(flags.output)
    if output.suffix.lower() not in (".png", ".svg", ".pdf"):
        parser.error("--output must end in .png, .svg or .pdf")
    try:
        draw([RunFolder(absolute(logdir)) for logdir in flags.logdirs], output, flags.axis)
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    print(f"Wrote {output}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
