// A picture with its marks, and their legend. Each kind of mark has its own colour and line.
const KINDS = {
  confused: "wrong class",
  FP: "false positive",
  FN: "missed",
  TP: "true positive",
  annotation: "annotation",
  suggestion: "suggestion",
};
const hiddenKinds = new Set();
let maskCount = 0;

const pairs = (values) => values.flatMap((x, index) => (index % 2 ? [] : [[x, values[index + 1]]]));

function boundsOf({ points }) {
  const [xs, ys] = [0, 1].map((axis) => pairs(points).map((point) => point[axis]));
  const [x, y] = [Math.min(...xs), Math.min(...ys)];
  return { x, y, width: Math.max(...xs) - x, height: Math.max(...ys) - y };
}

// The dark halo keeps a line visible on any picture.
const outline = (points) => [svg("polygon", { points, class: "halo" }), svg("polygon", { points })];

function shapeOf(mark, dotRadius) {
  const parts = outline(mark.points);
  for (const [cx, cy] of pairs(mark.dots ?? [])) parts.push(svg("circle", { cx, cy, r: dotRadius }));
  if (mark.mask) {
    const id = `mask-${maskCount++}`;
    parts.push(
      svg("mask", { id }, [svg("image", { href: mark.mask, ...boundsOf(mark), preserveAspectRatio: "none" })]),
      svg("rect", { ...boundsOf(mark), mask: `url(#${id})` }),
    );
  }
  return Object.assign(svg("g", { class: mark.kind }, parts), { mark });
}

// Small marks are drawn last, so that each can be pointed at.
function drawing({ file, source, view, marks }) {
  const [x, y, width, height] = view;
  const area = (mark) => boundsOf(mark).width * boundsOf(mark).height;
  const placed = marks.filter((mark) => mark.points.length).sort((a, b) => area(b) - area(a));
  return svg("svg", { class: "drawing", viewBox: view.join(" "), role: "img", "aria-label": file }, [
    svg("image", { href: source, x, y, width, height, preserveAspectRatio: "none" }),
    ...placed.map((mark) => shapeOf(mark, Math.max(width, height) / 160)),
  ]);
}

const swatch = (kind) => svg("svg", { class: `swatch ${kind}`, "aria-hidden": true }, outline([2, 2, 20, 2, 20, 14, 2, 14]));

// A legend of the kinds among the marks. Each entry switches its kind in all pictures.
function switches(marks) {
  return Object.keys(KINDS).filter((kind) => marks.some((mark) => mark.kind === kind)).map((kind) => {
    const box = Object.assign(html("input", { type: "checkbox", value: kind }), { checked: !hiddenKinds.has(kind) });
    box.onchange = () => {
      hiddenKinds[box.checked ? "delete" : "add"](kind);
      document.body.classList.toggle(`without-${kind}`, !box.checked);
      for (const twin of all(`.legend [value=${kind}]`)) twin.checked = box.checked;
    };
    return html("label", {}, [box, swatch(kind), KINDS[kind]]);
  });
}
