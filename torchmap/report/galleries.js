// The worst images and the suspect annotations, with their pictures where the report has them.
function describeErrors({ picture, tp }) {
  const marks = (kind) => picture.marks.filter((mark) => mark.kind === kind).length;
  const parts = [
    marks("confused") && `${count(marks("confused"))} of the wrong class`,
    marks("FP") && plural(marks("FP"), "false positive"),
    marks("FN") && `${count(marks("FN"))} missed`,
  ];
  return `${parts.filter(Boolean).join(", ") || "No errors"}; ${count(tp)} found.`;
}

const describeSuspect = ({ kind, name, suggested_name, score }) => ({
  missing: `Missing? Nothing is annotated where the model sees ${suggested_name}`,
  mislabelled: `Mislabelled? Annotated as ${name}; the model says ${suggested_name}`,
  misplaced: `Misplaced? The model puts this ${name} elsewhere`,
})[kind] + `, with score ${rate(score)}.`;

const captionOf = (file, words) => html("figcaption", {}, [html("b", {}, wrapping(baseName(file))), ...words]);

function suspectInWords(row) {
  const boxes = { ...(row.kind !== "missing" && { annotation: row.box }), suggestion: row.suggested_box };
  const places = Object.entries(boxes).filter(([, box]) => !box.includes(null));
  const corners = (box) => [box.slice(0, box.length / 2), box.slice(box.length / 2)].map((corner) => `(${corner.join(", ")})`);
  const lines = places.map(([side, box]) => html("small", {}, [`${side}: ${corners(box).join(" to ")}`]));
  return html("figure", {}, [captionOf(row.image_id, [describeSuspect(row), ...lines])]);
}

function showPictures(part, rows, describe) {
  const cards = rows.filter((row) => row.picture).map((row) => ({ picture: row.picture, caption: describe(row) }));
  if (!cards.length) return;
  const figures = cards.map(({ picture, caption }, place) => html("figure", {}, [
    button([drawing(picture)], () => view(cards, place), { "aria-label": `Enlarge ${picture.file}` }),
    captionOf(picture.file, wrapping(caption)),
  ]));
  const hint = html("span", { class: "note" }, ["Select a picture to enlarge it. The arrow keys move among them."]);
  part.append(
    html("p", { class: "legend" }, [...switches(cards.flatMap(({ picture }) => picture.marks)), hint]),
    html("div", { class: "gallery" }, figures),
  );
  oneTabStop(all("figure button", part));
}

const withoutPicture = (rows) => rows.filter((row) => !row.picture);
const worstRows = withoutPicture(data.worst).map(({ picture, ...row }) => ({ ...row, image_id: baseName(row.image_id) }));
$("worst").append(...data.pictureWarnings.map(warning));
showPictures($("worst"), data.worst, describeErrors);
if (worstRows.length) $("worst").append(html("div", { class: "wide" }, [table(worstRows)]));
showPictures($("suspects"), data.suspects, describeSuspect);
$("suspects").append(data.suspects.length ? html("div", { class: "gallery in-words" }, withoutPicture(data.suspects).map(suspectInWords)) : table([]));
