// The sliders, with the tiles, the curves and the ranked table that follow them.
const { ious, confidences, aps, classNames, imageNames, tableLength } = data.explorer;
let curves; // at the chosen IoU
let choice; // all that the class and the IoU settle, so that the confidence moves quickly

function chooseCurve() {
  const [iouIndex, classIndex] = [$("iou").valueAsNumber, Number($("class").value)];
  if (curves?.iouIndex !== iouIndex) curves = curvesAt(iouIndex);
  const curve = curves.byClass[classIndex] ?? curves.pooled;
  const points = pointsOf(curve, Infinity);
  choice = {
    curve,
    averaged: classIndex < 0 ? curves.byClass.filter(({ targets }) => targets) : [curve],
    envelope: Array.from({ length: 201 }, (_, step) => [step / 200, envelopeAt(points, step / 200)]),
    f1: confidences.map((step) => [step, countsAt(curve, cutAt(step)).f1 || 0]),
    listedRows: showRanked(curve, classIndex),
  };
  $("iou").ariaValueText = $("iou-value").value = Number(ious[iouIndex].toFixed(3));
  showCut();
}

// Returns the rows of the ranking that the table lists.
function showRanked(curve, classIndex) {
  const isAll = classIndex < 0;
  const places = [...ranking.listed.keys()]
    .filter((place) => isAll || ranking.classIndex[ranking.listed[place]] === classIndex)
    .slice(0, isAll ? tableLength.all : tableLength.one);
  const records = places.map((place, rank) => {
    const row = ranking.listed[place];
    const outcome = outcomeOf(row, curves.iouIndex);
    const { precision, recall } = countsAt(curve, row + 1);
    return {
      "#": rank + 1,
      ...(isAll && { name: classNames[ranking.classIndex[row]] }),
      score: ranking.score[row],
      outcome: html("span", { class: outcome }, [outcome]),
      precision,
      recall,
      image_id: baseName(imageNames[ranking.imageOfListed[place]]),
    };
  });
  $("ranked-title").textContent = `The ${plural(places.length, "highest score")}${isAll ? "" : ` of ${classNames[classIndex]}`}`;
  $("ranked").replaceChildren(table(records));
  return places.map((place) => ranking.listed[place]);
}

function showReadings(counts, cut) {
  const byClass = choice.averaged.map((curve) => {
    const points = pointsOf(curve, cut);
    return aps.map((kind) => averagePrecision(points, curve.targets, kind));
  });
  $("readings").replaceChildren(
    ...aps.map(({ name }, place) => tile(`${name} AP`, rate(mean(byClass.map((values) => values[place]))))),
    ...Object.entries(counts).map(([key, value]) => tile(key, format(key, value))),
  );
}

function showCut() {
  const typed = $("confidence-value").valueAsNumber;
  const confidence = Number.isNaN(typed) ? confidences[0] : typed;
  const cut = cutAt(confidence > confidences[0] ? confidence : -Infinity);
  const counts = countsAt(choice.curve, cut);
  const reached = choice.envelope.filter(([recall]) => recall <= counts.recall);
  $("confidence").ariaValueText = confidence;
  showReadings(counts, cut);
  chart($("pr"), "recall", { "curve faint": choice.envelope, curve: reached }, [[counts.recall, counts.precision]]);
  chart($("f1-curve"), "confidence", { curve: choice.f1 }, [[confidence, counts.f1]], [confidences[0], confidences.at(-1)]);
  all("tbody tr", $("ranked")).forEach((tr, rank) => tr.classList.toggle("dropped", choice.listedRows[rank] >= cut));
  $("ranked").scrollTop = ($("ranked").querySelector(".dropped")?.offsetTop ?? 0) - 160;
}

function exploreClass(classIndex) {
  $("class").value = classIndex;
  chooseCurve();
  $("class").focus({ preventScroll: true });
  $("explore").scrollIntoView();
}

function goToStep(step) {
  $("confidence").value = step;
  $("confidence-value").value = confidences[$("confidence").valueAsNumber];
  showCut();
}

$("class").append(html("option", { value: -1 }, ["all classes"]));
if (!data.micro) {
  for (const { index, name } of data.classes) $("class").append(html("option", { value: index }, [name]));
}
$("iou").max = ious.length - 1;
$("iou").value = Math.max(0, ious.findIndex((iou) => Math.abs(iou - data.best.iou) < 1e-3));
$("confidence").max = confidences.length - 1;
$("class").oninput = $("iou").oninput = chooseCurve;
$("confidence").oninput = ({ target }) => goToStep(target.valueAsNumber);
$("confidence-value").oninput = ({ target }) => {
  $("confidence").value = leading(confidences, (step) => step < target.valueAsNumber);
  showCut();
};
$("confidence-value").onkeydown = (event) => {
  const typed = event.target.valueAsNumber;
  if (event.key === "ArrowUp") goToStep(leading(confidences, (step) => step <= typed));
  else if (event.key === "ArrowDown") goToStep(leading(confidences, (step) => step < typed) - 1);
  else return;
  event.preventDefault();
};
$("confidence-value").value = confidences[0];
chooseCurve();
