"""Settings in YAML: users' files and the shipped presets."""

import importlib.resources
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from impala.errors import UserError

MAX_FILE_BYTES = 2**20
# Keys of a run's config.yaml that record facts and set nothing.
RECORD_KEYS = ("format_version", "machine")

_INT, _FLOAT = "tag:yaml.org,2002:int", "tag:yaml.org,2002:float"
_WITH_EXPONENT = re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$")


class _Loader(yaml.SafeLoader):
    """Reads 1e-4 and 010 as people mean them, and refuses a key that stands twice."""

    def construct_number(self, node: yaml.ScalarNode) -> int | float | str:
        """YAML 1.1 would read 010 as 8, and 1:30 as 90."""
        if ":" in self.construct_scalar(node):
            return node.value
        if node.tag == _FLOAT:
            return self.construct_yaml_float(node)
        is_padded = re.fullmatch(r"[-+]?0[\d_]+", node.value)
        return int(node.value) if is_padded else self.construct_yaml_int(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:
                problem = f"{key.value} is set twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    """Quotes the text that `_Loader` would read as a number."""


for _resolver in (_Loader, _Dumper):
    _resolver.add_implicit_resolver(_FLOAT, _WITH_EXPONENT, list("-+0123456789"))
for _tag in (_INT, _FLOAT):
    _Loader.add_constructor(_tag, _Loader.construct_number)


def parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.reader.ReaderError as error:
        raise UserError(
            f"{source} is not UTF-8 text, at position {error.position}. Save it as UTF-8."
        ) from None
    except (yaml.YAMLError, ValueError) as error:  # The second is from a date such as 2024-13-01.
        cause = re.sub(r'in "<\w+ string>", ', "at ", " ".join(str(error).split()))
        raise UserError(f"{source} is not valid YAML: {cause}{_spacing_advice(error)}") from None


def _spacing_advice(error: Exception) -> str:
    """These look like spaces, so the quoted line would not show what is wrong with it."""
    text = getattr(getattr(error, "problem_mark", None), "buffer", None) or ""
    for character, name in ("\t", "tabs"), ("\N{NO-BREAK SPACE}", "no-break spaces"):
        if character in text:
            return f" It has {name}; use plain spaces."
    return ""


def format_yaml(settings: dict[str, Any]) -> str:
    return yaml.dump(settings, Dumper=_Dumper, sort_keys=False)


def read_mapping(path: Path) -> dict[Any, Any]:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > MAX_FILE_BYTES:
        raise UserError(f"{path} is over 1 MiB, too large for a config file. Check the path.")
    written = parse_yaml(content, source=str(path)) or {}
    if not isinstance(written, dict):
        raise UserError(f"{path} must hold one 'name: value' line for each setting.")
    return written


def read_settings(path: Path) -> dict[str, Any]:
    """Returns a file's settings. Keys may have dashes and capitals."""
    settings: dict[str, Any] = {}
    for key, value in read_mapping(path).items():
        name = str(key).lower().replace("-", "_").lstrip("_")
        if name in settings:
            raise UserError(f"{path} sets {name} twice. Keep one.")
        settings[name] = value
    return settings


def shipped_presets() -> dict[str, Path]:
    folder = Path(str(importlib.resources.files("impala") / "configs"))
    return {str(path.relative_to(folder).with_suffix("")): path for path in folder.rglob("*.yaml")}


def read_presets(names: Iterable[str]) -> dict[str, Any]:
    """Merges the presets among `names` that exist; later ones win."""
    # Looked up among the shipped files, so that a level name never becomes a path.
    shipped = shipped_presets()
    settings: dict[str, Any] = {}
    for name in names:
        if name in shipped:
            settings |= read_settings(shipped[name])
    return settings
