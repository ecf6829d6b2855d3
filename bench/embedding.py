"""What `--embed` gains and costs: python -m bench.embedding gain|real|masks|variance|speed [CASE...]"""

import sys
from collections.abc import Iterator

import numpy as np
from scipy import ndimage
from scipy.stats import mannwhitneyu

from bench import embedding_cases as cases
from bench.harness import markdown_table, timed, warm_time
from bench.library_descriptors import describe_with_libraries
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
    row = {"case": name, "true links": int((truth[["source_label", "target_label"]] > 0).all(axis=1).sum())}
    row["errors, masks"] = cases.count_errors(link(masks).links, truth)
    if images is not None:
        row["with images"] = cases.count_errors(link(masks, images=images).links, truth)
    tracks = link(masks, images=images, embed=True)
    row["with embed"] = cases.count_errors(tracks.links, truth)
    if damage is not None and len(damage) == len(tracks.cells):
        row["AUROC"] = auroc(tracks.cells.log_variance.to_numpy(), damage > 0, damage == 0)
    return row


def gain(*names: str) -> Iterator[dict]:
    return (compare(name, *cases.simulated(name)) for name in names or cases.SIMULATED)


def real(*names: str) -> Iterator[dict]:
    """Cases are EVERY:FIRST."""
    for name in names or ("4:0", "5:2", "6:1", "8:3"):
        yield compare(f"HeLa {name}", *cases.thinned_hela(*map(int, name.split(":"))))


def masks(*names: str) -> Iterator[dict]:
    for name in names or ("dirty", "epidermis:1", "migration:4", "ipsc:4"):
        yield compare(name, *cases.shared_masks(name))


def variance() -> Iterator[dict]:
    """Damage a twentieth of the real nuclei in each of three ways, unlike those that training makes up."""
    rng, kinds = np.random.default_rng(0), []
    labels, images = cases.hela()[0][:6].copy(), cases.hela()[1][:6].astype(float)
    for mask, image in zip(labels, images, strict=True):
        regions, bright = measure(mask), np.percentile(image[mask > 0], 99)
        kinds.append(rng.choice(4, len(regions.label), p=[0.85, 0.05, 0.05, 0.05]))
        for label, low, high, kind in zip(regions.label, regions.low, regions.high, kinds[-1], strict=True):
            box, (y, x) = tuple(map(slice, low, high)), (low + high) // 2
            if kind == 1:
                image[box] = ndimage.uniform_filter(image[box], 9)
            elif kind == 2:
                image[y - 2 : y + 3, low[1] : x + 4] = bright
            elif kind == 3:
                mask[box][(mask[box] == label) & (np.indices(high - low).sum(0) > (high - low).mean())] = 0
    score, kind = link_timelapse(labels, images=images, embed=True).cells.log_variance, np.concatenate(kinds)
    names = {"blur": kind == 1, "bright streak": kind == 2, "half a mask": kind == 3, "all": kind > 0}
    yield {name: auroc(score.to_numpy(), damaged, kind == 0) for name, damaged in names.items()}


def speed() -> Iterator[dict]:
    from cellweave.models.resnet import ResNet

    mask, image = (stack[0] for stack in cases.hela())
    regions = measure(mask)
    loops = {
        "libraries, 255 grey levels": lambda: describe_with_libraries(mask, image, 255),
        f"libraries, {LEVELS} grey levels": lambda: describe_with_libraries(mask, image, LEVELS),
        "descriptors": lambda: describe(mask, image),
    }
    for name, loop in loops.items():
        yield {"step": name, "ms a cell": 1e3 * warm_time(loop, budget=1)[0] / len(regions.label)}
    for name in ("paper", "default"):
        size, stages, boxes = PRESETS[name].crop
        shown, net = np.where(mask <= (20 if boxes else mask.max()), mask, 0), ResNet(stages)
        arguments = shown, image, measure(shown), size, boxes
        seconds, parts = warm_time(lambda net=net, given=arguments: list(map(net, crops(*given))), budget=1)
        yield {"step": f"ResNet-50, {name}", "ms a cell": 1e3 * seconds / sum(map(len, parts))}
    labels, images, _ = render(simulate_timelapse(950, 10))
    for preset in ("descriptors", "default"):
        seconds, tracks = timed(lambda preset=preset: link_timelapse(labels, images=images, embed=preset))
        step = f"preset {preset}, {len(tracks.cells):,} cells"
        yield {"step": step, "s to embed": tracks.run["timings"]["embed"], "s in all": seconds}


if __name__ == "__main__":
    parts = {part.__name__: part for part in (gain, real, masks, variance, speed)}
    if len(sys.argv) < 2 or sys.argv[1] not in parts:
        raise SystemExit(__doc__)
    print(markdown_table(parts[sys.argv[1]](*sys.argv[2:])))
