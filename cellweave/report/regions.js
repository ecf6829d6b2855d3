"use strict";
// Sets of points, which are {x, y}: two typed arrays of one length. And where few of them are linked.

const makePoints = (count) => ({ x: new Float64Array(count), y: new Float64Array(count) });

function takePoints(points, rows) {
  const taken = makePoints(rows.length);
  for (let k = 0; k < rows.length; k++) {
    taken.x[k] = points.x[rows[k]];
    taken.y[k] = points.y[rows[k]];
  }
  return taken;
}

function boundsOf(...sets) {
  let left = Infinity, right = -Infinity, top = Infinity, bottom = -Infinity;
  for (const { x, y } of sets) {
    for (let k = 0; k < x.length; k++) {
      if (Number.isNaN(x[k])) continue;
      left = Math.min(left, x[k]), right = Math.max(right, x[k]);
      top = Math.min(top, y[k]), bottom = Math.max(bottom, y[k]);
    }
  }
  return left <= right ? { left, right, top, bottom } : { left: 0, right: 1, top: 0, bottom: 1 };
}

// Of at most about 2,000 evenly spaced entries.
function typical(count, value) {
  const values = [];
  for (let k = 0; k < count; k += Math.ceil(count / 2000)) values.push(value(k));
  return values.sort((a, b) => a - b)[values.length >> 1] ?? 0;
}

// Square bins that hold about `each` of `count` points. The outer ones reach to infinity.
function makeBins({ left, right, top, bottom }, count, each) {
  const share = each / Math.max(count, 1), width = right - left, height = bottom - top;
  const side = Math.max(Math.sqrt(width * height * share), Math.max(width, height) * share) || 1;
  const columns = Math.floor(width / side) + 1, rows = Math.floor(height / side) + 1;
  const column = (x) => Math.max(0, Math.min(columns - 1, Math.floor((x - left) / side)));
  const row = (y) => Math.max(0, Math.min(rows - 1, Math.floor((y - top) / side)));
  return { left, top, side, columns, rows, of: (x, y) => row(y) * columns + column(x) };
}

// The centres of squares in which far fewer cells are linked than in the pair as a whole.
function unlinkedRegions(sides) {
  const count = sides.reduce((sum, side) => sum + side.linked.length, 0);
  const bins = makeBins(boundsOf(...sides.map((side) => side.points)), count, Math.max(24, count / 40000));
  const cells = new Int32Array(bins.rows * bins.columns), linked = new Int32Array(cells.length);
  for (const { points, linked: isLinked } of sides) {
    for (let k = 0; k < isLinked.length; k++) {
      const bin = bins.of(points.x[k], points.y[k]);
      cells[bin]++, (linked[bin] += isLinked[k]);
    }
  }
  const share = linked.reduce((sum, n) => sum + n, 0) / (count || 1), regions = { x: [], y: [] };
  cells.forEach((n, bin) => {
    // Partners fall in one square, so n cells are about n / 2 draws.
    const unlikely = share * n - linked[bin] > 3.5 * Math.sqrt(2 * n * share * (1 - share));
    if (n >= 6 && linked[bin] <= (n * share) / 3 && (unlikely || !share)) {
      regions.x.push(bins.left + ((bin % bins.columns) + 0.5) * bins.side);
      regions.y.push(bins.top + (Math.floor(bin / bins.columns) + 0.5) * bins.side);
    }
  });
  return { ...regions, side: regions.x.map(() => bins.side) };
}
