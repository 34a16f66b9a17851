"""Writes a Doom scenario of our own, in which a game variable says which two buttons pay."""

import struct

CFG = """\
# Pays 1 a tic for ATTACK with MOVE_RIGHT if USER1 is 0, or with MOVE_LEFT if it is 1.
doom_scenario_path = cue.wad
episode_start_time = 5
episode_timeout = 40
available_buttons =
    {
        MOVE_LEFT
        MOVE_RIGHT
        ATTACK
    }
available_game_variables = { USER1 }
"""

# Instructions of the engine's script machine.
PUSH, ADD, MULTIPLY, EQUAL, GOTO, DELAY, RANDOM = 3, 14, 16, 19, 52, 56, 58
SET_GLOBAL, PUSH_GLOBAL, ADD_TO_GLOBAL, PLAYER_INPUT = 181, 182, 183, 347
REWARD, USER1 = 0, 1  # Global variables. The first is in fixed point.
ATTACK, MOVE_RIGHT = 1, 1 << 10  # Bits of the input. MOVE_LEFT is the next.
ON_ENTERING = 4001


def script():
    start = 8
    code = [
        *(RANDOM, 0, 1, SET_GLOBAL, USER1, DELAY, 1),
        *(PUSH_GLOBAL, USER1, PUSH, MOVE_RIGHT, MULTIPLY, PUSH, MOVE_RIGHT + ATTACK, ADD),
        *(PUSH, 0, PUSH, 1, PLAYER_INPUT, EQUAL),  # The buttons of player 0.
        *(PUSH, 1 << 16, MULTIPLY, ADD_TO_GLOBAL, REWARD, GOTO, start),
    ]
    words = [start + 4 * len(code), *code, 1, ON_ENTERING, start, 0, 0]
    return b"ACS\0" + struct.pack(f"<{len(words)}i", *words)


def room():
    corners = [(-256, -256), (-256, 256), (256, 256), (256, -256)]
    return "\n".join(
        [
            'namespace = "zdoom";',
            "thing { x = 0.0; y = 0.0; type = 1; }",
            *(f"vertex {{ x = {x}.0; y = {y}.0; }}" for x, y in corners),
            *(f"linedef {{ v1 = {n}; v2 = {(n + 1) % 4}; sidefront = {n}; }}" for n in range(4)),
            *['sidedef { sector = 0; texturemiddle = "BRICK9"; }'] * 4,
            'sector { texturefloor = "FLAT4"; textureceiling = "FLAT4"; heightceiling = 128; }',
        ]
    ).encode()


def wad(map_name="MAP01"):
    lumps = {map_name: b"", "TEXTMAP": room(), "BEHAVIOR": script(), "ENDMAP": b""}
    body = directory = b""
    for name, data in lumps.items():
        directory += struct.pack("<II8s", 12 + len(body), len(data), name.encode())
        body += data
    return struct.pack("<4sII", b"PWAD", len(lumps), 12 + len(body)) + body + directory


def write_scenario(folder, more=""):
    """Returns the path of the .cfg, whose last lines are `more`."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "cue.wad").write_bytes(wad())
    (folder / "cue.cfg").write_text(CFG + more)
    return folder / "cue.cfg"
