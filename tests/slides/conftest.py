import pytest

from bench.slide_cases import simulate_rounds
from cellweave.cli import main


@pytest.fixture
def in_tiles(monkeypatch):
    """Treat small frames as slides."""
    monkeypatch.setattr("cellweave.io.images.planes.WHOLE_PIXELS", 1000)
    monkeypatch.setattr("cellweave.io.images.planes.TILE_PIXELS", 1 << 16)
    monkeypatch.setattr("cellweave.io.images.planes._SAMPLE_GRID", 2)
    monkeypatch.setattr("cellweave.features.segmenters.seams.TILE", (200, 250))


@pytest.fixture(scope="session")
def rounds(tmp_path_factory):
    return simulate_rounds(tmp_path_factory.mktemp("rounds"), 900)


@pytest.fixture
def run(capsys):
    """Run a command, check its exit status, and give what it printed."""

    def command(*words, status=0):
        found = main(list(map(str, words)))
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed.err if status else printed.out

    return command


@pytest.fixture(scope="session")
def linked(rounds, tmp_path_factory):
    """The result folder for the rounds, with rings."""
    folder, files = tmp_path_factory.mktemp("linked"), list(map(str, rounds.files))
    main(["segment", *files, "--method", "nuclei", "-o", str(folder / "masks")])
    main(["sections", str(folder / "masks"), "--images", *files, "--ring", "3", "-o", str(folder / "result")])
    return folder / "result"
