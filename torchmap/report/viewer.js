// The enlarged picture, with the list of its marks. Only the chosen mark has a label.
const MOST_ZOOM = 8;
const LEGIBLE = 72; // pixels on the screen, for the longer side of the chosen mark
const viewer = { cards: [], place: 0, zoom: 1 };
const viewed = () => viewer.cards[viewer.place];

// Keeps `centre`, in fractions of the picture, in the middle of the stage. By default it stays.
function zoomTo(zoom, centre) {
  const [stage, canvas] = [$("stage"), $("canvas")];
  const [across, down] = centre ?? [
    (stage.scrollLeft + stage.clientWidth / 2) / stage.scrollWidth,
    (stage.scrollTop + stage.clientHeight / 2) / stage.scrollHeight,
  ];
  const [, , width, height] = viewed().picture.view;
  viewer.zoom = Math.min(Math.max(zoom, 1), MOST_ZOOM);
  const scale = viewer.zoom * Math.min(stage.offsetWidth / width, stage.offsetHeight / height);
  Object.assign(canvas.style, { width: `${Math.floor(scale * width)}px`, height: `${Math.floor(scale * height)}px` });
  stage.classList.toggle("zoomed", viewer.zoom > 1);
  stage.scrollTo(across * canvas.offsetWidth - stage.clientWidth / 2, down * canvas.offsetHeight - stage.clientHeight / 2);
}

// Brings the mark into view at a legible size, and labels it.
function pointOut(mark) {
  const [[x, y, width, height], bounds] = [viewed().picture.view, boundsOf(mark)];
  const [left, top] = [(bounds.x - x) / width, (bounds.y - y) / height];
  const [across, down] = [bounds.width / width, bounds.height / height];
  const [canvas, label] = [$("canvas"), $("label")];
  const pixels = Math.max(across * canvas.offsetWidth, down * canvas.offsetHeight) / viewer.zoom;
  zoomTo(Math.min(LEGIBLE / pixels, MOST_ZOOM / 2), [left + across / 2, top + down / 2]);
  label.className = mark.kind;
  label.replaceChildren(...wrapping(mark.kind === "confused" ? mark.text : `${KINDS[mark.kind]}: ${mark.text}`));
  label.hidden = false;
  label.style.left = `clamp(0px, ${100 * left}%, 100% - ${label.offsetWidth}px)`;
  label.style.top = `clamp(0px, ${100 * top}% - ${label.offsetHeight + 3}px, 100% - ${label.offsetHeight}px)`;
}

function choose(mark) {
  for (const node of all("#canvas g, #marks button")) node.classList.toggle("chosen", node.mark === mark);
  $("canvas").classList.toggle("choosing", Boolean(mark));
  $("label").hidden = true;
  if (mark?.points.length) pointOut(mark);
}

function listMarks() {
  const kinds = Object.keys(KINDS).filter((kind) => !hiddenKinds.has(kind));
  $("marks").replaceChildren(...kinds.flatMap((kind) => {
    const entries = viewed().picture.marks.filter((mark) => mark.kind === kind).map((mark) => {
      const words = [html("span", {}, wrapping(mark.text)), html("small", {}, [mark.detail ?? ""])];
      const entry = button([swatch(kind), ...words], () => choose(mark), { "data-kind": kind });
      return Object.assign(entry, { mark, onfocus: () => choose(mark) });
    });
    return entries.length ? [html("h3", {}, [`${KINDS[kind]} (${count(entries.length)})`]), ...entries] : [];
  }));
  oneTabStop(all("#marks button"));
  choose(null);
}

// A card is a picture with its caption.
function view(cards, place) {
  Object.assign(viewer, { cards, place: (place + cards.length) % cards.length });
  const { picture, caption } = viewed();
  $("viewed-file").textContent = picture.file;
  $("viewed-caption").textContent = `${viewer.place + 1} of ${cards.length} · ${caption}`;
  $("canvas").replaceChildren(drawing(picture), $("label"));
  $("viewed-legend").replaceChildren(...switches(picture.marks));
  listMarks();
  if (!$("viewer").open) $("viewer").showModal();
  zoomTo(1);
}

$("canvas").onclick = ({ target }) => {
  const mark = target.closest("g")?.mark;
  choose(mark);
  all("#marks button").find((entry) => entry.mark === mark)?.focus();
};
$("viewed-legend").onchange = listMarks;
$("previous").onclick = () => view(viewer.cards, viewer.place - 1);
$("next").onclick = () => view(viewer.cards, viewer.place + 1);
$("zoom-in").onclick = () => zoomTo(viewer.zoom * 2);
$("zoom-out").onclick = () => zoomTo(viewer.zoom / 2);
$("close").onclick = () => $("viewer").close();
$("viewer").onclick = ({ target }) => {
  if (target === $("viewer")) target.close(); // a click on the backdrop
};
addEventListener("resize", () => $("viewer").open && zoomTo(viewer.zoom));
