"""From command-line flags to a `Config`, and the help on them."""

import argparse
import functools
import importlib.metadata
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from impala.config.fields import is_switch
from impala.config.files import RECORD_KEYS, read_presets, read_settings, shipped_presets
from impala.config.paths import absolute, default_logdir
from impala.config.schema import FIELDS, Config, with_earlier_behaviour
from impala.config.synonyms import suggest_setting
from impala.errors import UserError, suggestion

FIRST_COMMANDS = """\
  impala-train --level_name=CartPole-v1 --logdir=runs/pole --target_return=475
  impala-train --mode=test --logdir=runs/pole --video=gif
  impala-train --mode=export --logdir=runs/pole"""

_HELP = f"""\
Train an agent, watch it play, and export it:
{FIRST_COMMANDS}

  --level_name=NAME             A Gymnasium id, doom_basic, my_file.py:MyEnv...
  --logdir=FOLDER               The run's folder. The same command resumes it
  --mode=MODE                   train, test, export, or check a level
  --total_environment_frames=N  How long to train, as in 1e6
  --max_seconds=N               Save and stop after this long. Ctrl-C saves too
  --algorithm=NAME              appo, impala, ppo, sac, dqn and others
  --seed=N                      Seeds the weights and the environments
  --config=FILE                 Read settings from a YAML file
  --render, --video[=gif]       Watch a test live, or record it
  --onnx                        Add an ONNX file to an export

  --dry_run                     Print the settings and where each comes from
  --list_levels[=TEXT]          List the levels, or those that match
  --helpfull                    List every flag
  --version                     Print the version

The level's preset picks the network, the learning rate and the rest."""

_DESCRIPTION = """Trains, tests or exports an agent. A flag beats --config, which beats the run's
own config.yaml, which beats the level's preset. --dry_run prints the values that a command gets."""
_NOT_SETTINGS = ("config", "dry_run", "list_levels", "help", "helpfull", "version")


class Command(NamedTuple):
    config: Config
    sources: dict[str, str]  # Where each of the given settings was given.
    dry_run: bool
    list_levels: str | None  # The text to look for.


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}. See --helpfull.")


class _Print(argparse.Action):
    """Prints `const()` and exits."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any) -> NoReturn:
        print(self.const().rstrip())
        parser.exit()


def build_parser(with_defaults: bool = False) -> argparse.ArgumentParser:
    """Only the help needs the defaults, for which every preset is read."""
    parser = _Parser(
        prog="impala-train",
        usage="%(prog)s --level_name=NAME [--logdir=FOLDER] [flags]",
        description=_DESCRIPTION,
        add_help=False,
        allow_abbrev=False,
        argument_default=argparse.SUPPRESS,
    )
    for flags, text, meaning in (
        (["-h", "--help"], lambda: _HELP, "Show how to start."),
        (["--helpfull"], lambda: build_parser(True).format_help(), "List every flag."),
        (["--version"], _version, "Print the version."),
    ):
        parser.add_argument(*flags, action=_Print, nargs=0, const=text, help=meaning)
    parser.add_argument("--config", metavar="FILE", help="A YAML file of these settings.")
    parser.add_argument(
        "--dry_run", action="store_true", help="Print the settings and where each comes from."
    )
    parser.add_argument(
        "--list_levels", nargs="?", const="", metavar="TEXT", help="List the levels that match."
    )
    groups: dict[str, Any] = {}
    for name, field in FIELDS.items():
        about = field.metadata
        if about["group"] not in groups:
            groups[about["group"]] = parser.add_argument_group(about["group"])
        options: dict[str, Any] = {"metavar": "|".join(about["choices"]) or "X"}
        if is_switch(field):
            values = "|".join(["true", "false", *about["choices"]])
            options = {"nargs": "?", "const": True, "metavar": values}
        text = about["description"] + (f" Default: {default_of(name)}." if with_defaults else "")
        groups[about["group"]].add_argument(f"--{name}", help=text.replace("%", "%%"), **options)
    return parser


def default_of(name: str) -> str:
    """Describes a default. Few runs get the field's own if some preset has another."""
    return "by level" if name in _set_by_presets() else as_flag(FIELDS[name].metadata["default"])


@functools.cache
def _set_by_presets() -> frozenset[str]:
    return frozenset(read_presets(name for name in shipped_presets() if "agents/" not in name))


def _version() -> str:
    return f"impala {importlib.metadata.version('impala')}"


def parse_flags(arguments: Sequence[str]) -> Config:
    """For programs that take only settings."""
    command = parse_command(arguments)
    if command.dry_run or command.list_levels is not None:
        raise UserError("--dry_run and --list_levels work only in impala-train.")
    return command.config


def parse_command(arguments: Sequence[str]) -> Command:
    flags, unknown = build_parser().parse_known_args(list(map(_normalize, arguments)))
    for argument in unknown:
        if not argument.startswith("-"):
            raise UserError(
                f"Unexpected argument {argument}. Flags are written --name=value, as in "
                "--level_name=CartPole-v1."
            )
        name = argument.partition("=")[0]
        nearest = suggest_setting(name.lstrip("-"), (*FIELDS, *_NOT_SETTINGS), prefix="--")
        raise UserError(f"Unknown flag {name}.{nearest or ' See --helpfull.'}")
    settings = vars(flags)
    dry_run, list_levels = settings.pop("dry_run", False), settings.pop("list_levels", None)
    file = settings.pop("config", None)
    config, sources = Config(**settings), dict.fromkeys(settings, "the command line")
    if file is not None:
        config, from_file = _over_file(config, file)
        sources = dict.fromkeys(from_file.given(), file) | sources
    return Command(config, sources, dry_run, list_levels)


def _over_file(flags: Config, file: str) -> tuple[Config, Config]:
    """Returns the flags laid over a file's settings, and those settings alone."""
    written = read_settings(Path(file))
    _refuse_sections(file, written)
    if is_from_a_run := "format_version" in written:
        written = with_earlier_behaviour(written)
        for name in "logdir", "stop_at_frames", "tracker":  # They were for that start alone.
            written.pop(name, None)
    try:
        from_file = Config(**{k: v for k, v in written.items() if k not in RECORD_KEYS})
    except UserError as error:
        raise UserError(f"{file}: {error}") from None
    config = flags.over(from_file.given())
    if is_from_a_run and "logdir" not in config.given():
        # Neither its stored folder nor runs/LEVEL will do: both may hold the run that it came from.
        source = absolute(file).parent.name
        config = config.replace(logdir=default_logdir(f"{config.level_name}-from-{source}"))
    return config, from_file


def _refuse_sections(file: str, written: dict[str, Any]) -> None:
    for name, value in written.items():
        is_unknown = name not in (*FIELDS, *RECORD_KEYS) and not suggestion(name, FIELDS)
        if is_unknown and isinstance(value, dict):
            raise UserError(
                f"{file} is divided into sections, but a config file has none. Write one "
                "unindented 'name: value' line for each setting, named as in --helpfull."
            )


def _normalize(argument: str) -> str:
    """Accepts dashes in a flag's name, and the original's --noflag for a switch."""
    name, equals, value = argument.partition("=")
    if not name.startswith("--"):
        return argument
    name = name[2:].replace("-", "_")
    switch = FIELDS.get(name.removeprefix("no"))
    if name not in FIELDS and switch and is_switch(switch) and not equals:
        return f"--{switch.name}=false"
    return f"--{name}{equals}{value}"


def as_flag(value: Any) -> str:
    if isinstance(value, tuple):
        value = ",".join(map(str, value))
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return str(value) if value not in ("", {}) else "empty"
