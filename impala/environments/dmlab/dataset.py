"""The Brady/Konkle images that some Psychlab levels show.

The engine reads an image only when a trial needs it, and aborts its process on a bad one. So the
whole folder is checked before any worker starts.
"""

import os
import re
import struct

from impala.environments.dmlab.levels import short_name
from impala.errors import UserError

DUMMY = "dummy"  # The engine's word for plain colours in place of the images.

_TASKS = "(arbitrary_visuomotor_mapping|continuous_recognition)"
_LEVELS = re.compile(
    rf"psychlab_{_TASKS}|contributed/psychlab/(harlow|{_TASKS}|memory_suite_01/{_TASKS}_\w+)"
)
_NAMES = tuple(f"{number:04}.png" for number in range(1, 2401))
_SIDE = 256
_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_PNG_HEADER = struct.Struct(f">{len(_PNG_START)}sII")
_ADVICE = (
    f"It must hold {_SIDE}x{_SIDE} images {_NAMES[0]} to {_NAMES[-1]}, as "
    "data/brady_konkle_oliva2008/README.md in the DeepMind Lab repository describes. "
    "Leave it out to run on plain colours."
)


def needs_images(level: str) -> bool:
    return bool(_LEVELS.fullmatch(short_name(level)))


def has_images(dataset_path: str) -> bool:
    return dataset_path not in ("", DUMMY)


def check_dataset(folder: str) -> None:
    """Raises UserError unless every image is there and has the right size."""
    if not os.path.isdir(folder):
        raise UserError(f"dataset_path {folder} is not a folder. {_ADVICE}")
    if missing := [name for name in _NAMES if not os.path.isfile(os.path.join(folder, name))]:
        raise UserError(
            f"dataset_path {folder} lacks {len(missing)} of its {len(_NAMES)} images, "
            f"starting with {missing[0]}. {_ADVICE}"
        )
    for name in _NAMES:
        if fault := _fault(os.path.join(folder, name)):
            raise UserError(f"In dataset_path {folder}, {name} {fault}. {_ADVICE}")


def _fault(path: str) -> str | None:
    try:
        with open(path, "rb") as image:
            header = image.read(_PNG_HEADER.size)
    except OSError as error:
        return f"cannot be read ({error.strerror})"
    if len(header) < _PNG_HEADER.size or not header.startswith(_PNG_START):
        return "is not a PNG file"
    _, width, height = _PNG_HEADER.unpack(header)
    return None if width == height == _SIDE else f"is {width}x{height}"
