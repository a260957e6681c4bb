// Small builders that the other parts share. Users' text only ever becomes text nodes.
const data = JSON.parse(document.getElementById("data").textContent);
const $ = (id) => document.getElementById(id);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const sum = (values) => values.reduce((total, value) => total + value, 0);
const mean = (values) => sum(values) / values.length;

const HEADINGS = {
  name: "class", ap: "AP", ap_50: "AP50", ap_75: "AP75", ar: "AR", tp: "TP", fp: "FP", fn: "FN", f1: "F1",
  iou: data.overlap, ap_gain: "AP gain", image_id: "image", map: "mAP", map_50: "mAP50", map_75: "mAP75",
  nms_iou_threshold: "NMS at", precision_low: "at worst",
};
const COUNTS = new Set(["targets", "tp", "fp", "fn", "count", "errors", "#", "detections", "images"]);
const heading = (key) => HEADINGS[key] ?? key.replaceAll("_", " ");
const count = new Intl.NumberFormat("en").format;
const rate = (value) => (value === null || Number.isNaN(value) ? "–" : value.toFixed(4));
const format = (key, value) => (COUNTS.has(key) ? count(value) : rate(value));
const plural = (number, one, several = `${one}s`) => `${count(number)} ${number === 1 ? one : several}`;
const baseName = (path) => path.split(/[\\/]/).at(-1);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children) node.append(child);
  return node;
}
const html = (tag, attributes = {}, children = []) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, children = []) =>
  fill(document.createElementNS($("pr").namespaceURI, tag), attributes, children);

// Names wrap and are never cut, since those that begin alike differ only at their ends.
const wrapping = (name) => name.split(/(?<=[_/])/).flatMap((part) => [part, html("wbr")]).slice(0, -1);

const warning = (text) => html("p", { class: "warning" }, [text]);
const button = (children, onclick, attributes = {}) => Object.assign(html("button", attributes, children), { onclick });

function tile(key, value, note = "") {
  return html("div", { class: "tile" }, [heading(key), html("b", { "data-key": key }, [value]), note]);
}

// A value is a number, text, or an element.
function table(records) {
  if (!records.length) return html("p", { class: "note" }, ["None."]);
  const keys = Object.keys(records[0]);
  const isNumber = (key) => records[0][key] === null || typeof records[0][key] === "number";
  const content = (key, value) => (isNumber(key) ? [format(key, value)] : value instanceof Node ? [value] : wrapping(value));
  const style = (key) => ({ class: isNumber(key) ? "" : "text" });
  const head = keys.map((key) => html("th", { scope: "col", ...style(key) }, [heading(key)]));
  const rows = records.map((record) => html("tr", {}, keys.map((key) => html("td", style(key), content(key, record[key])))));
  return html("table", {}, [html("thead", {}, [html("tr", {}, head)]), html("tbody", {}, rows)]);
}

// Fills a section in and shows it, if the report has the values for it.
function section(id, values, draw = table) {
  if (!values) return;
  $(id).append(draw(values));
  $(id).closest("section").hidden = false;
}
