"use strict";
// A figure with equal scales and y downward. `fill` gives the data of each layer for the part in view.

class Overlay {
  constructor(id, fill) {
    const zoom = new Bokeh.WheelZoomTool({ modifiers: { ctrl: true }, zoom_on_axis: false });
    this.figure = makeFigure({
      sizing_mode: "stretch_both", x_range: [0, 1], y_range: [1, 0], toolbar_location: "right",
      tools: ["pan", new Bokeh.BoxZoomTool({ match_aspect: true }), zoom, "zoom_in", "zoom_out", "reset", "save"],
      outline_line_color: colour("rule"), min_border_left: 48, reset_policy: "event_only",
    });
    this.figure.toolbar.active_scroll = zoom;
    this.figure.on_event("reset", { execute: () => this.frame(this.whole) });
    Object.assign(this, { id, fill, layers: {} });
    for (const { properties } of [this.figure.x_range, this.figure.y_range]) {
      properties.start.change.connect(() => {
        this.framed = null;
        clearTimeout(this.timer);
        this.timer = setTimeout(() => this.draw(), 120);
      });
    }
  }

  add(name, glyph, style) {
    const source = (this.layers[name] ??= dataSource({}));
    for (const key of Object.values(style)) if (key?.field) source.data[key.field] = [];
    return this.figure[glyph]({ ...style, source });
  }

  async show() {
    this.view = await Bokeh.Plotting.show(this.figure, `#${this.id}`);
    await this.view.ready;
    // The plot's size changes with the window, and with the length of its axes' labels.
    for (const side of ["inner_width", "inner_height"]) this.figure.properties[side].change.connect(() => this.resized());
  }

  // A box that was framed stays whole. A view that the reader chose keeps its centre and its scale.
  resized() {
    const { x_range: across, y_range: down } = this.figure;
    if (this.framed) this.frame(this.framed);
    else if (this.size) {
      this.look((across.start + across.end) / 2, (down.start + down.end) / 2, (across.end - across.start) / this.size.width);
    }
  }

  frame(box) {
    const { left, right, top, bottom } = box, { width, height } = this.view.frame.bbox;
    this.look((left + right) / 2, (top + bottom) / 2, 1.04 * Math.max((right - left) / width, (bottom - top) / height) || 0.02);
    this.framed = box;
  }

  look(x, y, pixel) {
    const { width, height } = this.view.frame.bbox;
    if (!width || !height) return;
    this.size = { width, height };
    this.figure.x_range.setv({ start: x - (pixel * width) / 2, end: x + (pixel * width) / 2 });
    this.figure.y_range.setv({ start: y + (pixel * height) / 2, end: y - (pixel * height) / 2 });
    this.draw();
  }

  draw() {
    clearTimeout(this.timer);
    const { start: left, end: right } = this.figure.x_range, { start: bottom, end: top } = this.figure.y_range;
    const sees = ({ x, y }, row) => x[row] >= left && x[row] <= right && y[row] >= top && y[row] <= bottom;
    for (const [name, data] of Object.entries(this.fill(sees, right - left))) this.layers[name].data = data;
  }
}
