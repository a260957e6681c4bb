// Reads counts and AP from the ranked detections. Python has decided each one's outcome.
const ARRAYS = { uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, float32: Float32Array, float64: Float64Array };

async function unpack({ type, data: text }) {
  const characters = atob(text);
  const deflated = new Uint8Array(characters.length);
  for (let index = 0; index < deflated.length; index++) deflated[index] = characters.charCodeAt(index);
  const stream = new Blob([deflated]).stream().pipeThrough(new DecompressionStream("deflate"));
  const planes = new Uint8Array(await new Response(stream).arrayBuffer());
  const width = ARRAYS[type].BYTES_PER_ELEMENT;
  const [bytes, length] = [new Uint8Array(planes.length), planes.length / width];
  for (let plane = 0; plane < width; plane++) {
    for (let row = 0; row < length; row++) bytes[row * width + plane] = planes[plane * length + row];
  }
  return new ARRAYS[type](bytes.buffer);
}

const ranking = {};
for (const [name, packed] of Object.entries(data.explorer.columns)) ranking[name] = await unpack(packed);

// How many values pass a test that only the first ones pass.
function leading(values, passes) {
  let [low, high] = [0, values.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (passes(values[middle])) low = middle + 1;
    else high = middle;
  }
  return low;
}

// The number of rows that reach a confidence, compared in the scores' own precision.
function cutAt(confidence) {
  const [least] = ranking.score.constructor.of(confidence);
  return leading(ranking.score, (score) => score >= least);
}

function outcomeOf(row, iouIndex) {
  if ((ranking.trueAt[row] >> iouIndex) & 1) return "TP";
  return (ranking.falseAt[row] >> iouIndex) & 1 ? "FP" : "ignored";
}

// A curve holds the rows of its true and false positives, and the FP count at each TP.
function curvesAt(iouIndex) {
  const empty = (targets) => ({ targets, TP: [], FP: [], falseBefore: [] });
  const byClass = data.explorer.targets.map(empty);
  const pooled = empty(sum(data.explorer.targets));
  const add = (curve, outcome, row) => {
    curve[outcome].push(row);
    if (outcome === "TP") curve.falseBefore.push(curve.FP.length);
  };
  ranking.classIndex.forEach((classIndex, row) => {
    const outcome = outcomeOf(row, iouIndex);
    if (outcome === "ignored") return;
    add(pooled, outcome, row);
    add(byClass[classIndex], outcome, row);
  });
  return { iouIndex, pooled, byClass };
}

function countsAt({ targets, TP, FP }, cut) {
  const [tp, fp] = [TP, FP].map((rows) => leading(rows, (row) => row < cut));
  return { tp, fp, fn: targets - tp, precision: tp / (tp + fp), recall: tp / targets, f1: (2 * tp) / (tp + fp + targets) };
}

// The true positives above the cut. `envelope` is the best precision from there on, and `before`
// the precision just ahead of the point.
function pointsOf(curve, cut) {
  const points = curve.falseBefore.slice(0, countsAt(curve, cut).tp).map((fp, earlier) => ({
    recall: (earlier + 1) / curve.targets,
    precision: (earlier + 1) / (earlier + 1 + fp),
    before: earlier / (earlier + fp || 1),
  }));
  points.reduceRight((best, point) => (point.envelope = Math.max(best, point.precision)), 0);
  return points;
}

const envelopeAt = (points, recall) => points[leading(points, (point) => point.recall < recall)]?.envelope ?? 0;

// The envelope where straight lines join its points, as Ultralytics has it.
function slopedEnvelopeAt(points, recall, targets) {
  const passed = leading(points, (point) => point.recall <= recall);
  if (passed === points.length) return 0;
  const { before, envelope } = points[passed];
  const start = Math.max(before, envelope);
  return start + (envelope - start) * (targets * recall - passed);
}

function averagePrecision(points, targets, { name, recalls }) {
  if (!targets) return NaN;
  if (name === "continuous") return sum(points.map((point) => point.envelope)) / targets;
  if (name === "uninterpolated") return sum(points.map((point) => point.precision)) / targets;
  if (name !== "trapezoid") return mean(recalls.map((recall) => envelopeAt(points, recall)));
  const heights = recalls.map((recall) => slopedEnvelopeAt(points, recall, targets));
  return sum(recalls.slice(1).map((recall, k) => ((recall - recalls[k]) * (heights[k] + heights[k + 1])) / 2));
}
