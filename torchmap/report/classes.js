// The table of classes, with its search and its sorting.
const sorting = { key: "targets", direction: -1 };

// So that "traffic light" finds traffic_light, and "cafe" finds Café.
const searchable = (text) => text.toLowerCase().normalize("NFKD").replace(/[\s_\-\u0300-\u036f]/g, "");
const isFound = (name) => searchable(name).includes(searchable($("search").value));

function inOrder({ [sorting.key]: a }, { [sorting.key]: b }) {
  if (a === null || b === null) return (a === null) - (b === null);
  return sorting.direction * (typeof a === "string" ? a.localeCompare(b, "en", { numeric: true }) : a - b);
}

function sortBy(key) {
  const usual = key === "name" ? 1 : -1;
  Object.assign(sorting, { key, direction: key === sorting.key ? -sorting.direction : usual });
  showClasses();
  $("classes").querySelector("[aria-sort] button").focus();
}

function describeLeftOut() {
  const { length } = data.leftOut;
  if (!length) return "";
  const found = $("search").value.trim() ? data.leftOut.filter(isFound) : [];
  const among = found.length ? `, such as ${found.slice(0, 5).join(", ")}` : "";
  return `Left out: ${plural(length, "class", "classes")} without targets or false positives${among}.`;
}

function showClasses() {
  const shown = data.classes.filter((row) => isFound(row.name) && row.targets >= ($("least").valueAsNumber || 0));
  const records = shown.sort(inOrder).map(({ index, ...row }) =>
    data.micro ? row : { ...row, name: html("button", { class: "link" }, wrapping(row.name)) });
  $("classes").replaceChildren(table(records));
  $("left-out").textContent = describeLeftOut();
  const keys = Object.keys(records[0] ?? {});
  all("th", $("classes")).forEach((th, column) => {
    th.replaceChildren(button([th.textContent], () => sortBy(keys[column])));
    if (keys[column] === sorting.key) th.ariaSort = sorting.direction > 0 ? "ascending" : "descending";
  });
  if (!data.micro) all("tbody tr", $("classes")).forEach((tr, row) => (tr.onclick = () => exploreClass(shown[row].index)));
  oneTabStop(all("th button", $("classes")), keys.indexOf(sorting.key));
  oneTabStop(all("td button", $("classes")));
}

$("search").oninput = $("least").oninput = showClasses;
showClasses();
