import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from recorded_models import EVERY_OBSERVABLE, FOLDER, answers
from samples import TARGETS, pair, poll

import retilt
from retilt import RetiltError, storage
from retilt.energies.base import _PARTS

EVERY_PART = [EVERY_OBSERVABLE, retilt.Network()]


@pytest.mark.parametrize("energy", [None, retilt.Trees(), retilt.Network(), EVERY_PART])
def test_a_fit_survives_saving(energy, tmp_path):
    reference, data = pair()
    tilt = retilt.fit(reference, to=data, energy=energy, exact=["x"]).tilt
    tilt.save(tmp_path / "model.retilt")
    for copy in (retilt.load(tmp_path / "model.retilt"), pickle.loads(pickle.dumps(tilt))):
        assert (
            np.array_equal(copy.log_ratio(data), tilt.log_ratio(data)) and copy.log_z == tilt.log_z
        )
    assert [path.name for path in tmp_path.iterdir()] == ["model.retilt"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bounds": (0.6, 1.5)},
        {"cap": 2.0},
        {"loss": "squared"},
        {"within": "half"},
        {"replicates": 5},
    ],
)
def test_a_saved_match_gives_its_weights_again(options, tmp_path):
    sample = poll().assign(half=np.arange(1000) % 2)
    result = retilt.match(sample, to=TARGETS, weights="base", **options)
    result.tilt.save(tmp_path / "m")
    assert retilt.load(tmp_path / "m").apply(sample, weights="base").weights == pytest.approx(
        result.weights
    )


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.retilt")), ids=lambda path: path.stem)
def test_released_formats_still_open(path):
    if "torch" in path.stem:
        pytest.importorskip("torch")
    rows = pd.read_csv(path.with_suffix(".csv"))
    known = rows.filter(like="answer ")
    found = pd.DataFrame(answers(path, rows.drop(columns=known.columns)))
    assert found.to_numpy() == pytest.approx(known.to_numpy(), rel=1e-4, abs=1e-4)


def test_every_kind_of_part_is_recorded():
    paths = FOLDER.glob(f"{storage.FORMAT_VERSION}-*.retilt")
    text = b"".join(np.load(path)["json"].tobytes() for path in paths).decode()
    assert set(_PARTS) <= set(re.findall(r'"kind": ?"(\w+)"', text))


class Bomb:
    def __reduce__(self):
        return Path.touch, (Path("exploded"),)


def test_bad_files_are_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tilt, path = retilt.match(poll(), to=TARGETS).tilt, Path("model")
    tilt.save(path)
    whole = path.read_bytes()
    flipped = whole[:200] + bytes([whole[200] ^ 255]) + whole[201:]
    for content in (b"", whole[: len(whole) // 2], whole[:-5], flipped, pickle.dumps(Bomb())):
        path.write_bytes(content)
        with pytest.raises(RetiltError, match="not a retilt model"):
            retilt.load(path)
    np.savez("objects.npz", json=np.array([Bomb()]))
    with pytest.raises(RetiltError, match="not a retilt model"):
        retilt.load("objects.npz")
    assert not Path("exploded").exists()
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT_VERSION", 99)
        tilt.save(path)
    with pytest.raises(RetiltError, match="newer version"):
        retilt.load(path)
    monkeypatch.setattr(storage, "MAX_MODEL_BYTES", 100)
    with pytest.raises(RetiltError, match="unpacks to over"):
        retilt.load(path)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "kept"
    path.write_text("old")
    with pytest.raises(RetiltError, match="No space"), storage.replacing(path) as scratch:
        scratch.write_text("half")
        raise OSError(28, "No space left on device")
    assert path.read_text() == "old" and len(list(tmp_path.iterdir())) == 1
