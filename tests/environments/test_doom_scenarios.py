"""Users' own .cfg and .wad files, and the observations and actions that they ask for."""

import contextlib
import ctypes
import zipfile

import numpy as np
import psutil
import pytest
import vizdoom
from gymnasium import spaces

from impala import Config, UserError, launch
from impala.environments import families
from impala.environments.doom import FAMILY
from impala.environments.doom.cfg import PLAIN_KEYS, read_cfg
from impala.environments.doom.observations import loudness
from impala.environments.doom.scenario import load_scenario
from impala.runs.settings import for_new_run
from tests.doom_scenarios import CFG, wad, write_scenario

TURN = "TURN_LEFT_RIGHT_DELTA"
READY = "episode_start_time = 20"  # A player cannot turn just after spawning.


def has_openal():
    with contextlib.suppress(OSError):
        return bool(ctypes.CDLL("libopenal.so.1"))
    return False


def maker_of(level, **settings):
    config = Config(level_name=level, **settings)
    return families.find_levels(config, is_test=False).makers[0]


@pytest.fixture
def start():
    with contextlib.ExitStack() as stack:
        yield lambda level, **settings: stack.enter_context(
            contextlib.closing(maker_of(level, **settings).build(1))
        )


def turned(env, action):
    """Returns the degrees to the right by which a step turns the player."""
    before = env._game.get_game_variable(vizdoom.GameVariable.ANGLE)
    env.advance(action)
    return (before - env._game.get_game_variable(vizdoom.GameVariable.ANGLE) + 180) % 360 - 180


def test_a_cfg_shows_its_variables_and_takes_two_buttons_at_once(start, tmp_path):
    env = start(
        write_scenario(tmp_path / "a folder", "living_reward = -0.25"), num_action_repeats=1
    )
    assert env.action_space == spaces.MultiDiscrete([3, 2])
    for moves, attack, expected in ((2, 1), 1, 30), ((1, 2), 1, -10), ((2, 1), 0, -10):
        (observation, _), total = env.reset(), 0
        for _ in range(40):
            assert observation in env.observation_space
            move = moves[int(observation["variables"][0] > 0)]
            observation, reward, _, truncated, _ = env.advance(np.array([move, attack]))
            total += reward
        assert (total, truncated) == (expected, True)


@pytest.mark.parametrize(
    ("variables", "expected"), [("health, ammo2", [100, 50]), ("cfg,Health,AMMO2", [50, 100])]
)
def test_variables_come_in_order_and_squashed(start, variables, expected):
    observation, _ = start("doom_basic", game_variables=variables).reset()
    assert np.expm1(observation["variables"]) == pytest.approx(expected)


def test_a_cfg_can_be_played_like_a_shipped_scenario(start, tmp_path):
    cfg = write_scenario(tmp_path, "depth_buffer_enabled = true")
    assert set(start(cfg).observation_space) == {"screen", "variables", "depth"}
    env = start(cfg, game_variables="none", doom_buffers="none", doom_actions="single")
    assert (env.reset()[0].shape, env.action_space) == ((72, 96, 3), spaces.Discrete(4))


def test_image_buffers_are_the_engines_own(start):
    env = start("doom_basic", doom_buffers="depth,labels,automap", width=160, height=120)
    observation, _ = env.reset()
    for name in "screen", "depth", "labels", "automap":
        own = getattr(env._game.get_state(), f"{name}_buffer")
        assert own.any() and np.array_equal(observation[name].squeeze(), own)


def test_a_notification_is_shown_once(start):
    env = start("doom_basic_notifications", doom_buffers="notifications")
    env.reset()
    (text,) = filter(None, [env.advance(0)[0]["notifications"] for _ in range(10)])
    assert text in {"Shoot: DoomImp", "Shoot: Demon", "Shoot: Cacodemon"}


@pytest.mark.parametrize("buffer", ["audio", "notifications"])
def test_a_scenario_without_the_buffer_that_it_needs_names_the_flag(buffer, caplog):
    maker_of(f"doom_basic_{buffer}", doom_buffers=buffer)
    assert not caplog.messages
    maker_of(f"doom_basic_{buffer}")
    assert f"--doom_buffers={buffer}" in caplog.text


def test_audio_says_which_side_the_monster_is_on(start):
    settings = {"doom_buffers": "audio", "game_variables": "none"}
    if not has_openal():
        with pytest.raises(UserError, match=r"needs the OpenAL library.*libopenal1"):
            start("doom_basic_audio", **settings)
        pytest.skip("Without OpenAL, only the message is checked.")
    env = start("doom_basic_audio", **settings)
    for strafe, louder_ear in (3, 1), (2, 0):  # At the left wall, the monster is to the right.
        env.reset()
        heard = [env.advance(strafe)[0]["audio"] for _ in range(60)]
        assert np.mean(heard[30:], axis=0).reshape(2, -1).mean(axis=1).argmax() == louder_ear


@pytest.mark.parametrize(("hertz", "ear", "place"), [(70, 0, 0), (5000, 0, 15), (5000, 1, 31)])
def test_a_tone_lands_in_its_ear_and_band(hertz, ear, place):
    samples = np.zeros((4410, 2), np.int16)
    samples[:, ear] = 10_000 * np.sin(2 * np.pi * hertz * np.arange(4410) / 44100)
    assert np.flatnonzero(loudness(samples, 44100) > 0.5).tolist() == [place]


def test_turning_by_chosen_angles_while_firing(start, tmp_path):
    settings = {"doom_buttons": f"attack,{TURN}", "turn_angles": "10,0.5"}
    env = start(write_scenario(tmp_path, READY), game_variables="AMMO2", **settings)
    assert env.action_space == spaces.MultiDiscrete([2, 5])
    env.reset()
    angles = [turned(env, [1, option]) for option in range(5)]
    assert angles == pytest.approx([0, -40, -2, 2, 40], abs=0.1)
    assert np.expm1(env.advance([0, 0])[0]["variables"]) < 49.5


@pytest.mark.parametrize(("line", "most"), [("", 7), (f"button_max_value = {TURN} 20", 20)])
def test_turning_by_any_angle(start, tmp_path, line, most):
    cfg = write_scenario(tmp_path, f"{READY}\navailable_buttons += {{ {TURN} }}\n{line}")
    env = start(cfg, doom_actions="continuous", num_action_repeats=1)
    env.reset()
    for share in 0.3, -1:
        action = {"buttons": np.array([1, 1]), "deltas": np.float32([share])}
        assert action in env.action_space
        assert turned(env, action) == pytest.approx(share * most, abs=0.02)


def test_shared_combined_actions_mask_what_a_scenario_lacks(start):
    cover, basic = (
        start(level, all_buttons=True, doom_actions="combined")
        for level in ("doom_take_cover", "doom_basic")
    )
    assert cover.action_space == basic.action_space
    counts, mask = cover.action_space.nvec, cover.reset()[1]["action_mask"]
    allowed = [int(part.sum()) for part in np.split(mask, np.cumsum(counts)[:-1])]
    assert sorted(allowed) == [1] * (len(counts) - 1) + [3]
    assert (basic.reset()[1]["action_mask"] != mask).sum() == 1


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.upper().encode(),
        lambda text: text.replace("episode_timeout", "episodeTimeout").encode(),
        lambda text: text.replace("\n", "\t# Größe\n").encode("cp1252"),
        lambda text: text.replace("_LEFT\n", "_LEFT,").replace(" = ", "=").encode(),
        lambda text: text.replace("cue.wad", '".\\Cue.wad"').encode(),
        lambda text: f"episode_timeout = 1\nmode = SPECTATOR\n{text}".encode(),
    ],
)
def test_a_cfg_reads_the_same_however_it_is_saved(tmp_path, save):
    expected = load_scenario(str(write_scenario(tmp_path)))
    (tmp_path / "OTHER.CFG").write_bytes(save(CFG))
    assert load_scenario(str(tmp_path / "OTHER.CFG")) == expected


@pytest.mark.parametrize("name", vizdoom.configs)
def test_every_shipped_cfg_reads_as_the_engine_reads_it(name):
    path = families.absolute(f"{vizdoom.scenarios_path}/{name}")
    values, game = read_cfg(path), vizdoom.DoomGame()
    game.load_config(str(path))
    for key in "available_buttons", "available_game_variables":
        assert values[key] == [member.name for member in getattr(game, f"get_{key}")()]
    for key in "episode_timeout", "living_reward", "death_penalty", "map_exit_reward":
        assert values.get(key, 0) == getattr(game, f"get_{key}")()


def test_the_engine_takes_every_plain_key_and_the_games_rules(start, tmp_path):
    lines = [f"{key} = 1" for key in PLAIN_KEYS]
    lines += ["automap_mode = whole", "audio_sampling_rate = SR_22050"]
    lines += ["game_args = -nomonsters", "game_args += +sv_gravity 400 +snd_efx 0"]
    game = start(write_scenario(tmp_path, "\n".join(lines)))._game
    assert (game.get_kill_reward(), game.get_audio_sampling_rate()) == (1, 22050)
    (engine,) = (c for c in psutil.Process().children() if game.get_instance_id() in c.cmdline())
    assert "-nomonsters +sv_gravity 400 +snd_efx 0" in " ".join(engine.cmdline())


def test_maps_are_found_in_a_wad_a_pk3_and_among_vizdooms_files(start, tmp_path):
    cfg = write_scenario(tmp_path)
    (tmp_path / "cue.wad").write_bytes(wad("MAP07"))
    with zipfile.ZipFile(tmp_path / "cue.pk3", "w") as archive:
        archive.writestr("maps/arena.wad", wad())
    for file, is_ours in ("cue.wad", True), ("cue.pk3", True), ("basic.wad", False):
        cfg.write_text(CFG.replace("cue.wad", file))
        env = start(cfg)
        env.reset()
        assert (0 < sum(env.advance([1, 1])[1] for _ in range(8)) <= 32) == is_ours


def test_editing_the_cfg_leaves_a_started_run_alone(tmp_path):
    maker = maker_of(write_scenario(tmp_path))
    write_scenario(tmp_path, "available_buttons = { USE }")
    assert maker.find_spaces().action == spaces.MultiDiscrete([3, 2])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ViZDoomPath = ./other", "line 12: ViZDoomPath chooses a program to run"),
        ("doom_config_path = my.ini", "would obey and overwrite"),
        ("game_args += +sv_cheats 1 -host 1", "game_args has '-host 1'"),
        ("game_args = -join 127.0.0.1", "game_args has '-join"),
        ("game_args = +logfile log", r"game_args has '\+logfile log'"),
        ("game_args = +sv_cheats 1;quit", "game_args has"),
        ("game_args = +name -host", "game_args has"),
        ("doom_map = map01;quit", "the maps to play are: MAP01"),
        ("doom_map = map02", "the maps to play are: MAP01"),
        ("doom_scenario_path = gone.wad", "there is no file .*gone.wad"),
        ("doom_game_path = cue.cfg", "neither a WAD nor a PK3"),
        ("living_rewrad = 1", r"Did you mean living_reward\?"),
        ("living_reward = 0,5", "living_reward must be a number, not '0,5'"),
        ("episode_timeout = -1", "a whole number from 0 up"),
        ("render_hud = maybe", "true or false"),
        ("doom_skill += 1", "is not a list"),
        ("doom_skill =", "has no value"),
        ("// a comment", "Begin a comment with #"),
        ("available_buttons = { USE\ndoom_skill = 1", "line 12: .* Check both braces"),
        ("button_max_value = 3", "takes a button and a number"),
    ],
)
def test_a_bad_line_is_refused_before_any_engine_starts(tmp_path, line, message):
    with pytest.raises(UserError, match=message):
        FAMILY.check([str(write_scenario(tmp_path, line))], Config().select(FAMILY.settings))


def test_a_bad_file_is_refused(tmp_path, monkeypatch):
    cfg = write_scenario(tmp_path / "a,b")
    monkeypatch.chdir(cfg.parent)
    with pytest.raises(UserError, match="Commas separate levels"):
        families.absolute_paths(Config(level_name="cue.cfg"))
    cfg.with_name("cue.wad").write_bytes(wad()[:-9])
    cfg.with_name("wide.cfg").write_text(CFG, "utf-16")
    for level, message in [
        ("cue.cfg", "cue.wad is cut short"),
        ("wide.cfg", "Save it as UTF-8"),
        ("gone.cfg", "no Doom scenario at"),
        ("cue.wad", "doom_scenario_path = cue.wad"),
    ]:
        with pytest.raises(UserError, match=message):
            maker_of(level)


@pytest.mark.parametrize(
    ("settings", "line", "message"),
    [
        ({"game_variables": "helth"}, "", r"no game variable HELTH. Did you mean HEALTH\?"),
        ({}, "available_buttons += { atack }", r"no button ATACK. Did you mean ATTACK\?"),
        ({}, "available_buttons = {}", "has no available_buttons"),
        ({"turn_angles": 3}, "", f"--doom_buttons=MOVE_LEFT,MOVE_RIGHT,ATTACK,{TURN}"),
        ({"doom_actions": "continuous"}, "", "needs a delta button"),
        ({"all_buttons": True, "doom_buttons": "jump"}, "", "have no JUMP"),
    ],
)
def test_actions_and_variables_that_cannot_be_are_refused(start, tmp_path, settings, line, message):
    with pytest.raises(UserError, match=message):
        start(write_scenario(tmp_path, line), **settings)


def test_dqn_is_told_how_to_get_single_buttons(tmp_path):
    config = Config(level_name=write_scenario(tmp_path), algorithm="dqn", logdir=tmp_path / "run")
    with pytest.raises(UserError, match="--doom_actions=single"):
        launch.prepare(config)


@pytest.mark.parametrize(
    ("level", "given", "parts"),
    [
        ("doom_health_gathering", {}, {"screen", "variables"}),
        ("doom_health_gathering", {"game_variables": "none"}, None),
        ("doom_health_gathering,doom_defend_the_center", {}, None),
    ],
)
def test_a_new_run_on_one_scenario_sees_the_variables_that_it_lists(tmp_path, level, given, parts):
    setup = launch.prepare(Config(level_name=level, logdir=tmp_path, **given))
    space = setup.spaces["default"].observation
    assert (set(space) if isinstance(space, spaces.Dict) else None) == parts


def test_a_run_is_shown_what_the_weights_that_it_starts_from_were():
    earlier = Config(level_name="doom_health_gathering")
    config = for_new_run(Config(level_name="doom_health_gathering"), earlier)
    maker = FAMILY.maker(config.level_name, config.select(FAMILY.settings), False)
    with contextlib.closing(maker.build(0)) as env:
        assert env.observation_space.shape == (72, 96, 3)
