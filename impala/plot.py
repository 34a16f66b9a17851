"""The command that compares runs: `python -m impala.plot runs/* --output=curves.png`."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from impala.config.paths import absolute, unused
from impala.errors import UserError
from impala.reporting.comparison import Comparison
from impala.reporting.console import say
from impala.reporting.curves import is_own_picture
from impala.reporting.intervals import STATISTICS
from impala.reporting.series import AXES
from impala.storage.files import atomic_write, require_writable
from impala.storage.folder import RunFolder


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="impala-plot",
        description="Compares runs in a figure and a table. Those that differ only in their seed "
        "are one experiment, which gets a 95% bootstrap interval.",
    )
    parser.add_argument("logdirs", nargs="+", metavar="LOGDIR")
    parser.add_argument("--output", help="a .png, .svg or .pdf file; the default is curves.png")
    parser.add_argument("--table", help="a .csv or .md file for the final scores")
    parser.add_argument(
        "--metric",
        default="return",
        help="return (the default), length, test_return, or any key of metrics.jsonl",
    )
    parser.add_argument("--axis", choices=AXES, default="frames")
    parser.add_argument(
        "--statistic",
        choices=STATISTICS,
        default="iqm",
        help="the default is iqm, the interquartile mean",
    )
    parser.add_argument(
        "--group_by", default="", metavar="SETTING,...", help="tell experiments apart by only these"
    )
    flags = parser.parse_args(arguments)
    default = unused(absolute("curves.png"), may_replace=is_own_picture)
    output = absolute(flags.output) if flags.output else default
    table = absolute(flags.table) if flags.table else None
    if output.suffix.lower() not in (".png", ".svg", ".pdf"):
        parser.error("--output must end in .png, .svg or .pdf")
    if table and table.suffix.lower() not in (".csv", ".md"):
        parser.error("--table must end in .csv or .md")
    try:
        _compare(flags, output, table)
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    return 0


def _compare(flags: argparse.Namespace, output: Path, table: Path | None) -> None:
    folders = [RunFolder(absolute(logdir)) for logdir in flags.logdirs]
    group_by = flags.group_by.replace(",", " ").split()
    comparison = Comparison(folders, flags.metric, flags.axis, flags.statistic, group_by)
    for folder in comparison.without_data:
        say(f"{folder} has logged no {flags.metric}, so it is left out.", is_warning=True)
    require_writable(output.parent, "output").mkdir(parents=True, exist_ok=True)
    comparison.draw(output)
    say(comparison.table("md"))
    say(f"Wrote {output}.")
    if table:
        require_writable(table.parent, "table").mkdir(parents=True, exist_ok=True)
        with atomic_write(table) as file:
            file.write(comparison.table(table.suffix[1:].lower()).encode())
        say(f"Wrote {table}.")


if __name__ == "__main__":
    sys.exit(main())
