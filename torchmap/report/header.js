// The top of the page, the summary, and the phrases that the sections share.
const bestConfidence = String(data.best.confidence ?? "any");
const ignored = ` ${plural(data.ignored, "target is a crowd", "targets are crowds")} or otherwise ignored, and need not be found.`;
const byClass = " The errors, classes and confusion below tell the classes apart, unlike the summary.";
const texts = {
  h1: data.title,
  "#about": Object.entries(data.about).map(([key, value]) => `${key}: ${value}`).join(" · "),
  "#rules": data.rules,
  "#size": `${data.size}.${data.ignored ? ignored : ""}${data.micro ? byClass : ""}`
    + ` Intervals come from ${data.samples} random halves of the images, with seed ${data.seed}.`,
  "#goal": `${100 * data.goal}%`,
  ".overlap": data.overlap,
  ".iou": `${data.overlap} ${data.best.iou}`,
  ".best": `${data.overlap} ${data.best.iou} and the best-F1 confidence, ${bestConfidence}`,
};
for (const [selector, text] of Object.entries(texts)) for (const node of all(selector)) node.textContent = text;
document.title = data.title;
$("notes").append(...data.notes.map(warning));
$("headline").append(
  ...data.intervals.map((row) => tile(row.metric, rate(row.value), `95%: ${rate(row.low)} to ${rate(row.high)}`)),
  tile("best F1", rate(data.best.f1), `at confidence ${bestConfidence}`),
);
section("summary", data.summary);

$("contents").append(...all("section[data-link]:not([hidden])").map((part) => {
  return html("a", { href: `#${part.id}` }, [part.dataset.link]);
}));
oneTabStop(all("#contents a"));
