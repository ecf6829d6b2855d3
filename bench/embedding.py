"""What `--embed` gains and costs."""

import numpy as np
from scipy.stats import mannwhitneyu

from bench import embedding_cases as cases
from bench.data import if_present
from bench.harness import Rows, warm_time
from bench.library_descriptors import describe_with_libraries
from bench.nucleus_cases import real_nuclei
from bench.scores import count_errors
from cellweave import link_timelapse
from cellweave.evaluation.culture import simulate_timelapse
from cellweave.evaluation.render import render
from cellweave.features.crops import crops
from cellweave.features.descriptors.table import describe
from cellweave.features.descriptors.texture import LEVELS
from cellweave.features.measure import measure
from cellweave.pipeline.appearance.settings import PRESETS


def auroc(score: np.ndarray, damaged: np.ndarray, clean: np.ndarray) -> float:
    return float(mannwhitneyu(score[damaged], score[clean]).statistic / damaged.sum() / clean.sum())


def compare(name: str, link, masks, images, truth, damage=None) -> dict:
    def count(tracks) -> int:
        return count_errors(tracks.links, truth)

    tracks = link(masks, images=images, embed=True)
    score, known = (
        tracks.cells.log_variance.to_numpy(),
        damage is not None and len(damage) == len(tracks.cells),
    )
    return {
        "Case": name,
        "Links": int((truth[["source_label", "target_label"]] > 0).all(axis=1).sum()),
        "Masks": count(link(masks)),
        "Images": None if images is None else count(link(masks, images=images)),
        "`--embed`": count(tracks),
        "AUROC": auroc(score, damage > 0, damage == 0) if known else None,
    }


def errors() -> Rows:
    for name in cases.SIMULATED:
        yield compare(name.capitalize(), *cases.simulated(name))
    for name in "epidermis:1", "migration:4", "ipsc:4":
        with if_present():
            yield compare(name, *cases.real(name))
    yield compare("Ultraplex `dirty`", *cases.real("dirty"))


def speed() -> Rows:
    from cellweave.models.resnet import ResNet

    mask, image = real_nuclei()
    regions = measure(mask)
    loops = {
        "Descriptors by libraries": lambda: describe_with_libraries(mask, image, LEVELS),
        "Ours, on one thread": lambda: describe(mask, image),
    }
    for name, loop in loops.items():
        yield {"Step": name, "ms a cell": 1e3 * warm_time(loop, budget=1)[0] / len(regions.label)}
    for name in ("paper", "default"):
        size, stages, boxes = PRESETS[name].crop
        shown, net = np.where(mask <= (20 if boxes else mask.max()), mask, 0), ResNet(stages)
        arguments = shown, image, measure(shown), size, boxes
        seconds, parts = warm_time(lambda net=net, given=arguments: list(map(net, crops(*given))), budget=1)
        yield {"Step": f"ResNet-50, `{name}`", "ms a cell": 1e3 * seconds / sum(map(len, parts))}
    labels, images, _ = render(simulate_timelapse(950, 10))
    tracks = link_timelapse(labels, images=images, embed=True)
    step = f"All of `--embed`, {len(tracks.cells):,} simulated cells"
    yield {"Step": step, "ms a cell": 1e3 * tracks.run["timings"]["embed"] / len(tracks.cells)}
