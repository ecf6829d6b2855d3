import re

from matplotlib.image import imread

from cellweave import Tracks
from cellweave.cli import main
from cellweave.evaluation.metrics import evaluate


def test_demo_writes_a_result_a_picture_and_its_true_score(tmp_path, capsys):
    assert main(["demo", "-o", str(tmp_path)]) == 0
    printed = float(re.search(r"link F1 ([\d.]+)", capsys.readouterr().out)[1])
    assert printed == round(evaluate(Tracks.load(tmp_path), tmp_path / "truth.csv")["link_f1"], 3) > 0.98
    assert imread(tmp_path / "demo.png")[..., :3].std() > 0.05
