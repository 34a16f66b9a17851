"""The command that starts many runs: `impala-sweep --level_name=CartPole-v1 --seeds=5`."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from impala.config.fields import Scope
from impala.config.files import RECORD_KEYS, read_settings
from impala.config.flags import as_flag, parse_flags
from impala.config.schema import FIELDS, settings_with
from impala.errors import RunError, UserError, suggestion
from impala.sweeps.settings import OWN_FIELDS

_DESCRIPTION = """Trains many runs, and compares them. The same command resumes a sweep.

  impala-sweep --level_name=CartPole-v1 --logdir=sweeps/seeds --seeds=5
  impala-sweep --level_name=CartPole-v1 --logdir=sweeps/grid --grid='{core: [none, lstm]}'
  impala-sweep --level_name=CartPole-v1 --logdir=sweeps/search \\
    --search='{learning_rate: {low: 1e-5, high: 1e-2, log: true}}'

The flags of impala-train apply to every run. --ray_address spreads the runs over a cluster."""


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="impala-sweep",
        usage="%(prog)s --level_name=NAME [--logdir=FOLDER] [flags]",
        description=_DESCRIPTION,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
        argument_default=argparse.SUPPRESS,
    )
    parser.add_argument("--config", metavar="FILE", help="A YAML file of any of these settings.")
    for name, field in OWN_FIELDS.items():
        text = f"{field.metadata['description']} Default: {as_flag(field.metadata['default'])}."
        options: dict[str, Any] = {"nargs": "?", "const": True} if field.type is bool else {}
        parser.add_argument(f"--{name}", metavar="X", help=text, **options)
    return parser


def parse_settings(arguments: Sequence[str]) -> dict[str, Any]:
    """Returns what was given for the sweep and for its runs. A flag beats the file."""
    own, rest = build_parser().parse_known_args(list(map(_with_underscores, arguments)))
    for name in (argument.partition("=")[0] for argument in rest if argument.startswith("--")):
        nearest = suggestion(name[2:], [*OWN_FIELDS, *FIELDS]).removeprefix(" Did you mean ")
        if nearest.rstrip("?") in OWN_FIELDS:
            raise UserError(f"Unknown flag {name}. Did you mean --{nearest}")
    flags = vars(own) | parse_flags(rest).given()
    written = read_settings(Path(flags.pop("config"))) if "config" in flags else {}
    if "format_version" in written:  # It is a run's, whose folder must not become the sweep's.
        left_out = *RECORD_KEYS, *settings_with(scope=Scope.START)
        written = {name: value for name, value in written.items() if name not in left_out}
    return written | flags


def _with_underscores(argument: str) -> str:
    name, equals, value = argument.partition("=")
    if name == "--noprune":
        return "--prune=false"
    return f"--{name[2:].replace('-', '_')}{equals}{value}" if name.startswith("--") else argument


def main(arguments: Sequence[str] | None = None) -> int:
    # As under `python -m`, so that impala-sweep finds my_module:MyEnv-v0 here too.
    sys.path.append(os.getcwd())
    try:
        given = parse_settings(sys.argv[1:] if arguments is None else arguments)
        # Imported here so that --help and mistyped flags answer at once.
        from impala.sweeps.start import run_sweep

        run_sweep(given)
    except (UserError, RunError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UserError) else 1
    except KeyboardInterrupt:
        print("Stopped. The same command resumes the sweep.", file=sys.stderr)
        return 128 + signal.SIGINT
    return 0


if __name__ == "__main__":
    sys.exit(main())
