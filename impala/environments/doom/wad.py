"""Lists the maps in a game file, because the engine hangs on a map that it cannot find."""

import itertools
import struct
import zipfile
from pathlib import Path, PurePosixPath

from impala.errors import UserError

_HEADER, _ENTRY = struct.Struct("<4sII"), struct.Struct("<II8s")


def maps_in(path: Path) -> list[str]:
    """Returns the names, in capitals, of the maps in a .wad or a .pk3."""
    try:
        with path.open("rb") as file:
            kind, count, offset = _HEADER.unpack(file.read(_HEADER.size))
            if kind not in (b"IWAD", b"PWAD"):
                return _maps_in_archive(path)
            if offset + count * _ENTRY.size > path.stat().st_size:
                raise UserError(f"{path} is cut short. Copy it again.")
            file.seek(offset)
            entries = _ENTRY.iter_unpack(file.read(count * _ENTRY.size))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except (struct.error, zipfile.BadZipFile):
        raise UserError(f"{path} is neither a WAD nor a PK3 file. Check or copy it.") from None
    lumps = [name.partition(b"\0")[0].decode("latin-1").upper() for *_, name in entries]
    # A map is an empty lump with its name, and then its parts.
    pairs = itertools.pairwise(lumps)
    return [name for name, following in pairs if following in ("THINGS", "TEXTMAP")]


def _maps_in_archive(path: Path) -> list[str]:
    with zipfile.ZipFile(path) as archive:
        members = [PurePosixPath(name.upper()) for name in archive.namelist()]
    return [member.stem for member in members if member.match("MAPS/*.WAD")]
