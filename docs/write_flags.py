"""Writes flags.md from the fields of `Config`. Run it through `make docs`."""

import itertools
from pathlib import Path

from impala.config.fields import BOUNDS, Scope
from impala.config.flags import default_of
from impala.config.schema import FIELDS

_HEAD = """# Flags

<!-- Written by `make docs`, from impala/config/schema.py. -->

Each is also a keyword of `Config` and a key of a `--config=FILE`. A default that is
"by level" depends on the level's [preset](environments.md).
Add `--dry_run` to a command to see the values that it gets.
A flag with a star holds for one start only, so give it again when you resume.
"""


def reference() -> str:
    lines = [_HEAD]
    for group, fields in itertools.groupby(FIELDS.values(), lambda field: field.metadata["group"]):
        lines += [f"## {group}", "", "| Flag | Default | Meaning |", "|---|---|---|"]
        for field in fields:
            about = field.metadata
            default = default_of(field.name)
            allowed = [f"`{choice}`" for choice in about["choices"]]
            allowed += [f"{BOUNDS[name][1]} {bound}" for name, bound in about["bounds"].items()]
            meaning = about["description"] + (f" ({', '.join(allowed)})" if allowed else "")
            mark = "*" if about["scope"] is Scope.START else ""
            lines.append(f"| `--{field.name}`{mark} | {default} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("flags.md").write_text(reference())
