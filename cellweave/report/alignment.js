"use strict";
// How a pair lies, judged from its links alone: the pose, the local warp, tears and unlinked regions.
// Points are {x, y}, two typed arrays of one length.

const NEIGHBOURS = 8;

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
  return { left, top, side, columns, rows, column, row, of: (x, y) => row(y) * columns + column(x) };
}

// The least-squares affine map, as a function and a matrix. Links that are few or in line give a shift.
function fitPose(from, to) {
  const count = from.x.length, mean = (values) => values.reduce((sum, v) => sum + v, 0) / (count || 1);
  const [fx, fy, tx, ty] = [from.x, from.y, to.x, to.y].map(mean);
  let xx = 0, xy = 0, yy = 0, ux = 0, uy = 0, vx = 0, vy = 0;
  for (let k = 0; k < count; k++) {
    const x = from.x[k] - fx, y = from.y[k] - fy, u = to.x[k] - tx, v = to.y[k] - ty;
    xx += x * x, xy += x * y, yy += y * y, ux += u * x, uy += u * y, vx += v * x, vy += v * y;
  }
  const det = xx * yy - xy * xy, spread = count > 5 && det > 1e-6 * (xx + yy) ** 2;
  const [a, b, c, d] = spread
    ? [ux * yy - uy * xy, uy * xx - ux * xy, vx * yy - vy * xy, vy * xx - vx * xy].map((v) => v / det)
    : [1, 0, 0, 1];
  const mirrored = a * d < b * c;
  const move = (points) => {
    const moved = makePoints(points.x.length);
    for (let k = 0; k < moved.x.length; k++) {
      const x = points.x[k] - fx, y = points.y[k] - fy;
      moved.x[k] = a * x + b * y + tx, moved.y[k] = c * x + d * y + ty;
    }
    return moved;
  };
  const turn = mirrored ? Math.atan2(-c - b, d - a) : Math.atan2(c - b, a + d);
  return { move, mirrored, degrees: (turn * 180) / Math.PI, scale: Math.sqrt(Math.abs(a * d - b * c)) };
}

// The order that groups points by bin, and where each bin starts in it.
function sortIntoBins(points, bins) {
  const count = points.x.length, start = new Int32Array(bins.rows * bins.columns + 1);
  const bin = new Int32Array(count), order = new Int32Array(count);
  for (let k = 0; k < count; k++) start[(bin[k] = bins.of(points.x[k], points.y[k])) + 1]++;
  for (let k = 1; k < start.length; k++) start[k] += start[k - 1];
  const next = start.slice();
  for (let k = 0; k < count; k++) order[next[bin[k]]++] = k;
  return { order, start };
}

// Bins that hold about two points where the points are, however much of the slide is empty.
function fineBins(points) {
  const count = points.x.length, bounds = boundsOf(points), bins = makeBins(bounds, count, 2);
  const { start } = sortIntoBins(points, bins), filled = (bin) => start[bin + 1] - start[bin];
  const crowd = typical(count, (k) => filled(bins.of(points.x[k], points.y[k])));
  return crowd < 6 ? bins : makeBins(bounds, count, Math.max(4 / crowd, count / 4e6));
}

// For each bin, a bin with points in it that is about the nearest.
function nearestFilled({ columns }, start) {
  const nearest = new Int32Array(start.length - 1).fill(-1), queue = new Int32Array(nearest.length);
  let queued = 0;
  const visit = (bin, from) => nearest[bin] === -1 && ((nearest[bin] = from), (queue[queued++] = bin));
  for (let bin = 0; bin < nearest.length; bin++) if (start[bin + 1] > start[bin]) visit(bin, bin);
  for (let k = 0; k < queued; k++) {
    const bin = queue[k], from = nearest[bin];
    if (bin % columns) visit(bin - 1, from);
    if ((bin + 1) % columns) visit(bin + 1, from);
    if (bin >= columns) visit(bin - columns, from);
    if (bin + columns < nearest.length) visit(bin + columns, from);
  }
  return nearest;
}

// For points sorted into bins: a function that fills `near` with about the nearest, and returns how many.
// Its work is bounded, in a crowd as in a desert.
function makeSearch(points, bins, start, near) {
  const distance = new Float64Array(near.length), nearest = nearestFilled(bins, start);
  return (x, y, wanted) => {
    const bin = nearest[bins.of(x, y)], column = bin % bins.columns, row = (bin - column) / bins.columns;
    let found = 0;
    for (let reach = 1; found < wanted && reach <= 8; reach *= 2) {
      found = 0;
      for (let r = Math.max(row - reach, 0); r <= Math.min(row + reach, bins.rows - 1); r++) {
        const begin = start[r * bins.columns + Math.max(column - reach, 0)];
        const end = Math.min(start[r * bins.columns + Math.min(column + reach + 1, bins.columns)], begin + 200);
        for (let j = begin; j < end; j++) {
          const squared = (points.x[j] - x) ** 2 + (points.y[j] - y) ** 2;
          if (squared === 0 || (found === near.length && squared >= distance[found - 1])) continue;
          let k = found < near.length ? found++ : found - 1;
          for (; k > 0 && distance[k - 1] > squared; k--) near[k] = near[k - 1], distance[k] = distance[k - 1];
          near[k] = j, distance[k] = squared;
        }
      }
    }
    return found;
  };
}

// Moves every earlier cell as its linked neighbours moved. Its own link has no say, so a wrong link shows.
// `sources` are the linked rows of `earlier`, and `to` is where their partners are.
function alignPair(earlier, sources, to) {
  const pose = fitPose(takePoints(earlier, sources), to), moved = pose.move(earlier), count = sources.length;
  const tears = { x: [], y: [] };
  if (count <= NEIGHBOURS) return { pose, moved, tears };
  let from = takePoints(moved, sources);
  const bins = fineBins(from), { order, start } = sortIntoBins(from, bins);
  from = takePoints(from, order), to = takePoints(to, order);
  const dx = to.x.map((x, k) => x - from.x[k]), dy = to.y.map((y, k) => y - from.y[k]);
  const near = new Int32Array(NEIGHBOURS), search = makeSearch(from, bins, start, near);
  const differ = (i, j) => Math.sqrt((dx[i] - dx[j]) ** 2 + (dy[i] - dy[j]) ** 2);
  const noise = typical(count, (k) => (search(from.x[k], from.y[k], 1) ? differ(k, near[0]) : 0));
  const slack = 5 * noise + 0.1 * bins.side;

  const aligned = makePoints(moved.x.length), own = new Int32Array(moved.x.length).fill(-1);
  order.forEach((link, k) => (own[sources[link]] = k));
  for (const cell of sortIntoBins(moved, bins).order) {
    const link = own[cell], found = search(moved.x[cell], moved.y[cell], 3);
    // The leader is the nearest neighbour that another agrees with. By a tear, one from the cell's own side.
    let leader = near[0], agreeing = 0, spread = 0, across = -1;
    if (link >= 0) {
      for (let k = found - 1; k >= 0; k--) {
        if (differ(link, near[k]) <= slack) agreeing++, (spread += differ(link, near[k])), (leader = near[k]);
        else across = near[k];
      }
    }
    if (!agreeing) {
      for (let k = 0; k < found; k++) {
        let support = 0;
        for (let j = 0; j < found; j++) support += differ(near[k], near[j]) <= slack;
        leader = near[k];
        if (support > 2) break;
      }
    }
    let x = 0, y = 0, total = 0, others = 0;
    for (let k = 0; k < found; k++) {
      const j = near[k], weight = differ(leader, j) <= slack ? 1 / (k + 2) : 0;
      x += weight * dx[j], y += weight * dy[j], total += weight;
      others += across >= 0 && differ(across, j) <= slack / 2 && differ(link, j) > slack;
    }
    aligned.x[cell] = moved.x[cell] + x / (total || 1), aligned.y[cell] = moved.y[cell] + y / (total || 1);
    // Two groups of neighbours that each hold together, and part by a step, not by a slope.
    if (agreeing >= 2 && others >= 2 && differ(link, across) > (3.5 * spread) / agreeing) {
      tears.x.push((to.x[link] + to.x[across]) / 2), tears.y.push((to.y[link] + to.y[across]) / 2);
    }
  }
  return { pose, moved: aligned, tears };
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
