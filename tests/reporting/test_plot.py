import json

from matplotlib.figure import Figure

from impala.plot import main


def write_run(folder, seed, learning_rate, height):
    folder.mkdir()
    settings = f"format_version: 3\nseed: {seed}\nlearning_rate: {learning_rate}\n"
    (folder / "config.yaml").write_text(settings)
    lines = ({"frames": x, "seconds": x, "level": "A$", "return": height} for x in range(100))
    (folder / "episodes.jsonl").write_text("".join(f"{json.dumps(x)}\n" for x in lines) + '{"fra')
    return str(folder)


def test_seeds_share_a_band_and_other_settings_get_their_own_line(tmp_path, monkeypatch):
    runs = [(1, 0.1, 2), (2, 0.1, 6), (1, 0.2, 9)]
    folders = [write_run(tmp_path / str(index), *run) for index, run in enumerate(runs)]
    figures, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda f, *a, **k: figures.append(f) or save(f, *a, **k))

    assert main([*folders, f"--output={tmp_path / 'all.PNG'}"]) == 0

    assert (tmp_path / "all.PNG").read_bytes().startswith(b"\x89PNG")
    (axes,) = figures[0].axes
    assert [set(line.get_ydata()) for line in axes.lines] == [{4}, {9}]
    assert set(axes.collections[0].get_paths()[0].vertices[:, 1]) == {2, 6}
    labels = [text.get_text() for text in figures[0].legends[0].texts]
    assert labels == ["learning_rate=0.1 (n=2)", "learning_rate=0.2 (n=1)"]


def test_a_folder_that_is_no_run_is_named(tmp_path, capsys):
    folder = write_run(tmp_path / "run", 1, 0.1, 1)
    (tmp_path / "run" / "config.yaml").unlink()
    assert main([folder, f"--output={tmp_path / 'all.png'}"]) == 2
    assert "no config.yaml" in capsys.readouterr().err
