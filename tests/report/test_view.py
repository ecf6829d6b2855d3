import webbrowser

import pandas as pd

from cellweave import Tracks
from cellweave.cli import main
from cellweave.io.results import LINK_COLUMNS


def test_view_opens_the_report_that_saving_wrote(tmp_path, monkeypatch, capsys):
    cells = pd.DataFrame({"frame": [0, 1], "label": 1, "y": 0.0, "x": 0.0})
    Tracks.from_links(cells, pd.DataFrame([(0, 1, 1, 1, 0.7)], columns=LINK_COLUMNS), {}).save(
        tmp_path / "a #1"
    )
    opened = []
    monkeypatch.setattr(webbrowser, "open", opened.append)
    assert main(["view", str(tmp_path / "a #1")]) == 0
    assert opened == [f"{tmp_path.as_uri()}/a%20%231/report.html"]
    assert "Found no browser" in capsys.readouterr().out
    assert main(["view", str(tmp_path)]) == 1
    assert "has no report.html" in capsys.readouterr().err
