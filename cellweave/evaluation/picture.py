"""The demo's picture: simulated sections as given, with each track in a colour of its own."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import hsv_to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import ConnectionPatch

from cellweave.evaluation.simulation import Simulation

_SHOWN, _FOLLOWED = 3, 5
_PAPER, _INK, _UNLINKED = "#10141c", "#e8ecf3", (0.36, 0.39, 0.45)


def draw_sections(tissue: Simulation, track: np.ndarray) -> Figure:
    """`track` numbers each cell's track. A track's colour says where it lies in the first section."""
    figure = Figure((13.5, 5.2), 120, facecolor=_PAPER)
    panels = figure.subplots(1, _SHOWN)
    figure.subplots_adjust(0.005, 0.07, 0.995, 0.92, 0.01)
    sections = [np.arange(len(track))[tissue.rows(frame)] for frame in range(_SHOWN)]
    colour = np.tile(_UNLINKED, (track.max() + 1, 1))
    colour[track[sections[0]]] = _colour_wheel(tissue.points[sections[0]])
    reach = 0.55 * max(np.ptp(tissue.points[rows], axis=0).max() for rows in sections)
    for number, (panel, rows) in enumerate(zip(panels, sections, strict=True)):
        _draw_cells(panel, tissue.points[rows], tissue.axes[rows], colour[track[rows]], reach)
        panel.set_title(f"Section {number}", color=_INK, size=14)
    throughout = sections[0][np.bincount(track[np.concatenate(sections)])[track[sections[0]]] == _SHOWN]
    for followed in track[throughout[_on_a_ring(tissue.points[throughout])]]:
        _follow(figure, panels, tissue.points[track == followed][:_SHOWN, ::-1], colour[followed])
    caption = "Each cell takes the colour of its partner in section 0. Grey cells have none there."
    figure.text(0.5, 0.03, caption, color=_INK, size=12, ha="center", alpha=0.8)
    return figure


def _colour_wheel(points: np.ndarray) -> np.ndarray:
    """Hue by direction from the middle, so that a turn or a mirror shows at a glance."""
    y, x = (points - points.mean(axis=0)).T
    saturation = 0.15 + 0.5 * np.minimum(np.hypot(y, x) / np.median(np.hypot(y, x)), 1)
    return hsv_to_rgb(np.column_stack([np.arctan2(y, x) / (2 * np.pi) % 1, saturation, np.ones(len(y))]))


def _on_a_ring(points: np.ndarray) -> np.ndarray:
    """A few points that lie well apart."""
    place = (points - points.mean(axis=0)) @ [1j, 1]
    ring = np.median(np.abs(place)) * np.exp(2j * np.pi * np.arange(_FOLLOWED) / _FOLLOWED)
    return np.abs(place - ring[:, None]).argmin(axis=1)


def _draw_cells(panel: Axes, points: np.ndarray, axes: np.ndarray, colour: np.ndarray, reach: float) -> None:
    angle = np.linspace(0, 2 * np.pi, 20, endpoint=False)
    outlines = points[:, None] + (axes @ [np.cos(angle), np.sin(angle)]).mT
    panel.add_collection(
        PolyCollection(list(outlines[..., ::-1]), facecolor=colour, edgecolor=colour, linewidth=0.8)
    )
    y, x = (points.min(axis=0) + points.max(axis=0)) / 2
    panel.set(xlim=(x - reach, x + reach), ylim=(y + reach, y - reach), aspect=1)
    panel.set_axis_off()


def _follow(figure: Figure, panels: list[Axes], places: np.ndarray, colour: np.ndarray) -> None:
    for panel, place in zip(panels, places, strict=True):
        panel.scatter(place[0], place[1], s=170, facecolor="none", edgecolor=_INK, linewidth=1.2)
    style = {"connectionstyle": "arc3,rad=-0.12", "shrinkA": 7, "shrinkB": 7, "alpha": 0.75, "color": colour}
    for k in range(len(panels) - 1):
        ends = panels[k].transData, panels[k + 1].transData
        figure.add_artist(ConnectionPatch(places[k], places[k + 1], *ends, **style))  # type: ignore[arg-type]
