"""The dock widget: link a layer, step through the doubtful links, solve again and save."""

from collections.abc import Callable
from functools import partial
from typing import Any

import napari
import numpy as np
from napari.layers import Labels, Layer, Points
from napari.qt.threading import create_worker
from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QComboBox,
    QFileDialog,
    QGroupBox,
    QHBoxLayout,
    QLabel,
    QPushButton,
    QVBoxLayout,
    QWidget,
)

from cellweave.errors import InputError
from cellweave.napari.layers import (
    RESULT,
    dot_size,
    layer_cells,
    placement,
    positions,
    result_layers,
    selected_cells,
)
from cellweave.napari.review import Review
from cellweave.pipeline.linking.linker import link_sections, link_timelapse
from cellweave.pipeline.result.tracks import Tracks
from cellweave.pipeline.review.corrections import changes

_MODES: dict[str, Callable[..., Any]] = {"Serial sections": link_sections, "Time-lapse": link_timelapse}
_MARKS = "link under review"
_SOURCE, _TARGET, _OTHER = "#4da3ff", "#ff9d3b", "#bbbbbb"


class LinkWidget(QWidget):
    """Reviews the result that was opened or linked last. Long work runs on another thread."""

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__()
        self.viewer = napari_viewer
        self.review: Review | None = None
        self.buttons: dict[str, QPushButton] = {}
        self._cells: Points | None = None
        self._picked: int | None = None
        self.layer, self.mode, self.current, self.status = QComboBox(), QComboBox(), _text(), _text()
        self.mode.addItems(list(_MODES))
        self._linking = self._group("Link", [self.layer], [self.mode], {"Link": self.link})
        self._reviewing = self._group(
            "Review",
            [self.current],
            {"Previous": partial(self.step, -1), "Flip": self.flip, "Next": partial(self.step, 1)},
            {"Accept": partial(self.judge, "force"), "Reject": partial(self.judge, "forbid")},
            {"Other link": self.other_link, "Debris": self.mark_debris},
            {"Join selected cell": self.join, "Undo": self.undo},
            {"Solve again": self.solve, "Save...": self._ask_and_save},
        )
        self.buttons["Flip"].setToolTip("Go to the other end of the link")
        self.buttons["Other link"].setToolTip("Go to the selected cell's next link")
        self.buttons["Debris"].setToolTip("The selected cells are no cells, and get no links")
        self.buttons["Join selected cell"].setToolTip(
            "Force a link: select one cell and press, then the other"
        )
        layout = QVBoxLayout(self)
        for part in self._linking, self._reviewing, self.status:
            layout.addWidget(part)
        layout.addStretch()
        self.viewer.layers.events.inserted.connect(self._layers_changed)
        self.viewer.layers.events.removed.connect(self._layers_changed)
        self._layers_changed()

    @property
    def busy(self) -> bool:
        return not self.isEnabled()

    def link(self) -> None:
        layer, link = self.layer.currentData(), _MODES[self.mode.currentText()]

        def done(tracks: Tracks) -> None:
            self._add(tracks, layer.name, placement(layer))
            self.status.setText(f"Made {len(tracks.links):,} links among {len(tracks.cells):,} cells.")

        spacing = np.abs(layer.scale[1:])
        self._start("Linking", lambda: link(layer_cells(layer), spacing=spacing), done)

    def step(self, by: int) -> None:
        if self.review is not None and self._cells is not None:
            self._cells.selected_data = set()
            self.review.step(by)
            self._show_link()

    def flip(self) -> None:
        if self.review is not None and self.review.link is not None and self._cells is not None:
            source, target = map(self._cells.data_to_world, positions(self.review.tracks, self.review.link))
            at_source = np.isclose(self.viewer.dims.point[-len(source)], source[0])
            self._look_at(target if at_source else source)

    def judge(self, action: str) -> None:
        if self.review is None:
            return
        if self.review.link is None:
            self.status.setText("Select one linked cell, or both cells of a link.")
            return
        self.review.judge(self.review.link, action)
        self._count_verdicts()
        if not self.review.selected:
            self.step(1)

    def other_link(self) -> None:
        if self.review is not None:
            self.review.offer_next()
            self._mark_link()

    def mark_debris(self) -> None:
        if self.review is None or self._cells is None:
            return
        rows = selected_cells(self._cells)
        if not rows or min(rows) < 0:
            self.status.setText(f"Select points of {self._cells.name} that were not added or moved.")
            return
        for row in rows:
            self.review.judge((row, row), "debris")
        self._count_verdicts()

    def join(self) -> None:
        if self.review is None or self._cells is None:
            return
        if len(self._cells.selected_data) != 1:
            self.status.setText(f"Select one point of {self._cells.name} first.")
            return
        (row,) = selected_cells(self._cells)
        if row < 0:
            self.status.setText("That point was added or moved, and is not a cell of the result.")
        elif self._picked is None:
            self._picked = row
            self.status.setText("Now select its partner in another frame, and press again.")
        else:
            self.review.judge((min(self._picked, row), max(self._picked, row)), "force")
            self._picked = None
            self._count_verdicts()

    def undo(self) -> None:
        if self.review is not None and self.review.verdicts:
            self.review.verdicts.popitem()
            self._count_verdicts()

    def solve(self, folder: str | None = None) -> None:
        """Apply the verdicts, and with a `folder` save the result."""
        review, cells = self.review, self._cells
        if review is None or cells is None:
            return

        def work() -> Tracks:
            tracks = review.solve() if review.verdicts else review.tracks
            if folder:
                tracks.save(folder)
            return tracks

        def done(tracks: Tracks) -> None:
            if tracks is not review.tracks:
                for layer in [old for old in self.viewer.layers if old.metadata.get(RESULT) is review.tracks]:
                    self.viewer.layers.remove(layer)
                self._add(tracks, cells.name.removesuffix(" cells"), placement(cells))
            changed = "Links added: {:,}. Links removed: {:,}.".format(*changes(review.tracks, tracks))
            missing = tracks.run["solved_without"] if tracks is not review.tracks else []
            self.status.setText(" ".join([changed, *missing, *[f"Saved in {folder}."] * bool(folder)]))

        self._start("Solving", work, done)

    def _ask_and_save(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "An empty folder, or an earlier result"):
            self.solve(folder)

    def _start(self, doing: str, work: Callable[[], Tracks], done: Callable[[Tracks], None]) -> None:
        def failed(error: Exception) -> None:
            self.status.setText(str(error))
            if not isinstance(error, InputError | OSError):
                raise error

        self.setEnabled(False)
        self.status.setText(f"{doing}... The first time also compiles, for about a minute.")
        self._worker = create_worker(
            work, _connect={"returned": done, "errored": failed, "finished": partial(self.setEnabled, True)}
        )

    def _add(self, tracks: Tracks, name: str, placed: dict[str, Any]) -> None:
        for layer in result_layers(tracks, name, placed):
            self.viewer.add_layer(Layer.create(*layer))
        self._show_link()

    def _layers_changed(self, _: Any = None) -> None:
        layers = [layer for layer in self.viewer.layers if isinstance(layer, Labels | Points)]
        chosen = self.layer.currentData()
        self.layer.clear()
        for layer in layers:
            if RESULT not in layer.metadata:
                self.layer.addItem(layer.name, layer)
            if layer is chosen:
                self.layer.setCurrentIndex(self.layer.count() - 1)
        cells = next((layer for layer in reversed(layers) if layer.metadata.get(RESULT)), None)
        if cells is not self._cells:
            if self._cells is not None:
                self._cells.selected_data.events.items_changed.disconnect(self._selection_changed)
            if cells is not None:
                cells.selected_data.events.items_changed.connect(self._selection_changed)
            self._cells, self._picked = cells, None
            self.status.clear()
            if _MARKS in self.viewer.layers:
                self.viewer.layers[_MARKS].visible = False
            # On the layer, so that verdicts outlive a look at another result.
            self.review = cells and cells.metadata.setdefault("review", Review(cells.metadata[RESULT]))
        self.current.setText(
            self.review.describe() if self.review else "Link a layer, or open a result folder."
        )
        self._linking.setEnabled(self.layer.count() > 0)
        self._reviewing.setEnabled(self.review is not None)

    def _selection_changed(self, *_: Any) -> None:
        if self.review is not None and self._cells is not None:
            self.review.select(selected_cells(self._cells))
            self._mark_link()

    def _show_link(self) -> None:
        self._mark_link()
        if self.review is not None and self.review.link is not None and self._cells is not None:
            self.viewer.scene.camera.zoom = 600 / (
                35 * dot_size(self.review.tracks) * abs(self._cells.scale[-1])
            )
            self._look_at(self._cells.data_to_world(positions(self.review.tracks, self.review.link)[0]))

    def _mark_link(self) -> None:
        """Ring the source, and lay the later frame's cells over it with the target in orange."""
        if self.review is None or self._cells is None:
            return
        self.current.setText(self.review.describe())
        if _MARKS in self.viewer.layers and self.viewer.layers[_MARKS].metadata["of"] is not self._cells:
            self.viewer.layers.remove(_MARKS)
        if _MARKS not in self.viewer.layers:
            look = {
                "face_color": "transparent",
                "border_width": 0.1,
                "metadata": {RESULT: None, "of": self._cells},
            }
            self.viewer.add_points(name=_MARKS, ndim=self._cells.ndim, **look, **placement(self._cells))
            self.viewer.layers.selection.active = self._cells
        # The layer is refilled and not replaced, which would interrupt the click that selects a cell.
        marks, link = self.viewer.layers[_MARKS], self.review.link
        marks.visible = link is not None
        if link is not None:
            ends, size = positions(self.review.tracks, link), dot_size(self.review.tracks)
            others = np.insert(self.review.counterparts(link), 0, ends[0, 0], axis=1)
            colours = [_SOURCE, _TARGET, _TARGET, *[_OTHER] * (len(others) - 1)]
            marks.data = np.vstack([ends, others])
            marks.size = [size * (1.8 if colour == _OTHER else 2.6) for colour in colours]
            marks.border_color = colours

    def _look_at(self, point: Any) -> None:
        dims = self.viewer.dims
        dims.set_point(range(dims.ndim - len(point), dims.ndim - 2), point[:-2])
        self.viewer.scene.camera.center = tuple(point[-dims.ndisplay :])

    def _count_verdicts(self) -> None:
        if self.review is not None:
            self.current.setText(self.review.describe())
            self.status.setText(f"Corrections waiting to be solved: {len(self.review.verdicts):,}.")

    def _group(self, title: str, *rows: list[QWidget] | dict[str, Callable[[], None]]) -> QGroupBox:
        """A row is widgets, or buttons by name."""
        box = QGroupBox(title)
        column = QVBoxLayout(box)
        for row in rows:
            column.addLayout(line := QHBoxLayout())
            for widget in row if isinstance(row, list) else map(self._button, row, row.values()):
                line.addWidget(widget)
        return box

    def _button(self, name: str, action: Callable[[], None]) -> QPushButton:
        self.buttons[name] = button = QPushButton(name)
        button.clicked.connect(lambda: action())
        return button


def _text() -> QLabel:
    label = QLabel()
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setWordWrap(True)
    return label
