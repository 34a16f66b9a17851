"""Writes flags.md from the fields of `Config`. Run it through `make docs`."""

import itertools
from pathlib import Path

from impala.config.fields import BOUNDS
from impala.config.flags import as_flag
from impala.config.schema import FIELDS

_HEAD = """# Flags

<!-- Written by `make docs`, from impala/config/schema.py. -->

Each is also a keyword of `Config` and a key of a `--config=FILE`. A level's
[preset](environments.md) replaces many of these defaults.
"""


def reference() -> str:
    lines = [_HEAD]
    for group, fields in itertools.groupby(FIELDS.values(), lambda field: field.metadata["group"]):
        lines += [f"## {group}", "", "| Flag | Default | Meaning |", "|---|---|---|"]
        for field in fields:
            about = field.metadata
            # The folder for temporary files differs between machines.
            default = "$TMPDIR/agent" if field.name == "logdir" else as_flag(about["default"])
            allowed = [f"`{choice}`" for choice in about["choices"]]
            allowed += [f"{BOUNDS[name][1]} {bound}" for name, bound in about["bounds"].items()]
            meaning = about["description"] + (f" ({', '.join(allowed)})" if allowed else "")
            lines.append(f"| `--{field.name}` | {default} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("flags.md").write_text(reference())
