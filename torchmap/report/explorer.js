// The sliders, with the tiles, the curves and the ranked table that follow them.
const { ious, confidences, aps, classNames, imageNames, tableLength } = data.explorer;
let curves;

function showReadings(chosen, counts, cut) {
  const traced = chosen.map((curve) => [pointsOf(curve, cut), curve.targets]);
  const apTiles = aps.map((kind) => tile(`${kind.name} AP`, rate(mean(traced.map((curve) => averagePrecision(...curve, kind))))));
  apTiles[0].classList.add("leading");
  $("readings").replaceChildren(...apTiles, ...Object.entries(counts).map(([key, value]) => tile(key, format(key, value))));
}

function showCurves(curve, counts, confidence) {
  const points = pointsOf(curve, Infinity);
  const whole = Array.from({ length: 201 }, (_, step) => [step / 200, envelopeAt(points, step / 200)]);
  const reached = whole.filter(([recall]) => recall <= counts.recall);
  chart($("pr"), "recall", { "curve faint": whole, curve: reached }, [[counts.recall, counts.precision]]);
  const f1 = confidences.map((step) => [step, countsAt(curve, cutAt(step)).f1 || 0]);
  chart($("f1-curve"), "confidence", { curve: f1 }, [[confidence, counts.f1]], [confidences[0], confidences.at(-1)]);
}

function showRanked(curve, classIndex, cut) {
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
      ...(isAll ? { name: classNames[ranking.classIndex[row]] } : {}),
      score: ranking.score[row],
      outcome: html("span", { class: outcome }, [outcome]),
      precision,
      recall,
      image_id: baseName(imageNames[ranking.imageOfListed[place]]),
    };
  });
  $("ranked-title").textContent = `The ${plural(places.length, "highest score")}${isAll ? "" : ` of ${classNames[classIndex]}`}`;
  $("ranked").replaceChildren(table(records));
  all("tbody tr", $("ranked")).forEach((tr, rank) => tr.classList.toggle("dropped", ranking.listed[places[rank]] >= cut));
  $("ranked").scrollTop = ($("ranked").querySelector(".dropped")?.offsetTop ?? 0) - 160;
}

function explore() {
  const [iouIndex, classIndex] = [$("iou").valueAsNumber, Number($("class").value)];
  const typed = $("confidence-value").valueAsNumber;
  const confidence = Number.isNaN(typed) ? confidences[0] : typed;
  if (curves?.iouIndex !== iouIndex) curves = curvesAt(iouIndex);
  const curve = curves.byClass[classIndex] ?? curves.pooled;
  const cut = cutAt(confidence);
  const counts = countsAt(curve, cut);
  $("iou-value").value = Number(ious[iouIndex].toFixed(3));
  $("iou").ariaValueText = $("iou-value").value;
  $("confidence").ariaValueText = confidence;
  showReadings(classIndex < 0 ? curves.byClass.filter(({ targets }) => targets) : [curve], counts, cut);
  showCurves(curve, counts, confidence);
  showRanked(curve, classIndex, cut);
}

function exploreClass(classIndex) {
  $("class").value = classIndex;
  explore();
  $("class").focus({ preventScroll: true });
  $("explore").scrollIntoView();
}

function goToStep(step) {
  $("confidence").value = step;
  $("confidence-value").value = confidences[$("confidence").valueAsNumber];
  explore();
}

$("class").append(html("option", { value: -1 }, ["all classes"]));
if (!data.micro) {
  for (const { index, name } of data.classes) $("class").append(html("option", { value: index }, [name]));
}
$("iou").max = ious.length - 1;
$("iou").value = Math.max(0, ious.findIndex((iou) => Math.abs(iou - data.best.iou) < 1e-3));
$("confidence").max = confidences.length - 1;
$("class").oninput = $("iou").oninput = explore;
$("confidence").oninput = ({ target }) => goToStep(target.valueAsNumber);
$("confidence-value").oninput = ({ target }) => {
  $("confidence").value = leading(confidences, (step) => step < target.valueAsNumber);
  explore();
};
$("confidence-value").onkeydown = (event) => {
  const typed = event.target.valueAsNumber;
  if (event.key === "ArrowUp") goToStep(leading(confidences, (step) => step <= typed));
  else if (event.key === "ArrowDown") goToStep(leading(confidences, (step) => step < typed) - 1);
  else return;
  event.preventDefault();
};
goToStep(0);
