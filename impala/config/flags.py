"""From command-line flags to a `Config`."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from impala.config.files import RECORD_KEYS, read_settings
from impala.config.paths import absolute, default_logdir
from impala.config.schema import FIELDS, Config
from impala.errors import UserError, suggestion

_DESCRIPTION = """Trains, tests or exports an IMPALA agent. A flag beats --config, which beats the
run's own config.yaml, which beats the level's preset, which beats the defaults shown here."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}. See --help.")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="impala-train",
        usage="%(prog)s --level_name=NAME [--logdir=FOLDER] [flags]",
        description=_DESCRIPTION,
        allow_abbrev=False,
        argument_default=argparse.SUPPRESS,
    )
    parser.add_argument("--config", metavar="FILE", help="A YAML file of these settings.")
    groups: dict[str, Any] = {}
    for name, field in FIELDS.items():
        about = field.metadata
        if about["group"] not in groups:
            groups[about["group"]] = parser.add_argument_group(about["group"])
        options: dict[str, Any] = {"metavar": "|".join(about["choices"]) or "X"}
        if field.type is bool:
            options = {"nargs": "?", "const": True, "metavar": "true|false"}
        text = f"{about['description']} Default: {as_flag(about['default'])}."
        groups[about["group"]].add_argument(f"--{name}", help=text.replace("%", "%%"), **options)
    return parser


def parse_flags(arguments: Sequence[str]) -> Config:
    flags, unknown = build_parser().parse_known_args(list(map(_normalize, arguments)))
    for argument in unknown:
        name = argument.partition("=")[0]
        nearest = suggestion(name, [f"--{known}" for known in (*FIELDS, "config")])
        if argument.startswith("-"):
            raise UserError(f"Unknown flag {name}.{nearest or ' See --help.'}")
        raise UserError(f"Unexpected argument {argument}. Flags are written --name=value.")
    settings = vars(flags)
    if (file := settings.pop("config", None)) is None:
        return Config(**settings)
    written = read_settings(Path(file))
    _refuse_sections(file, written)
    if is_from_a_run := "format_version" in written:
        written.pop("logdir", None)
    try:
        from_file = Config(**{k: v for k, v in written.items() if k not in RECORD_KEYS})
    except UserError as error:
        raise UserError(f"{file}: {error}") from None
    config = Config(**settings).over(from_file.given())
    if is_from_a_run and "logdir" not in config.given():
        # Neither its stored folder nor runs/LEVEL will do: both may hold the run that it came from.
        source = absolute(file).parent.name
        return config.replace(logdir=default_logdir(f"{config.level_name}-from-{source}"))
    return config


def _refuse_sections(file: str, written: dict[str, Any]) -> None:
    for name, value in written.items():
        is_unknown = name not in (*FIELDS, *RECORD_KEYS) and not suggestion(name, FIELDS)
        if is_unknown and isinstance(value, dict):
            raise UserError(
                f"{file} is divided into sections, but a config file has none. Write one "
                "unindented 'name: value' line for each setting, named as in --help."
            )


def _normalize(argument: str) -> str:
    """Accepts dashes in a flag's name, and the original's --noflag for a switch."""
    name, equals, value = argument.partition("=")
    if not name.startswith("--"):
        return argument
    name = name[2:].replace("-", "_")
    switch = FIELDS.get(name.removeprefix("no"))
    if name not in FIELDS and switch and switch.type is bool and not equals:
        return f"--{switch.name}=false"
    return f"--{name}{equals}{value}"


def as_flag(value: Any) -> str:
    if isinstance(value, tuple):
        value = ",".join(map(str, value))
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return str(value) if value not in ("", {}) else "empty"
