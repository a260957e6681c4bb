// What costs AP, and which classes are taken for which.
const ERRORS = {
  class: "on a target of another class",
  localization: "the right class, but too far off",
  both: "the wrong class, and too far off",
  duplicate: "on a target that was already found",
  background: "on nothing",
  missed: "a target that nothing came near",
};
const AMONG_OTHERS = "another of them";

function showErrors() {
  const kinds = data.errors.filter((row) => row.error in ERRORS);
  const largest = Math.max(1e-9, ...kinds.map((row) => row.ap_gain));
  $("errors").append(table(kinds));
  all("tbody tr", $("errors")).forEach((tr, row) => {
    tr.cells[0].append(html("small", {}, [ERRORS[kinds[row].error]]));
    tr.cells[2].append(html("div", { class: "bar", style: `width: ${(100 * kinds[row].ap_gain) / largest}%` }));
  });
  const totals = data.errors.filter((row) => !(row.error in ERRORS));
  $("error-totals").textContent = totals
    .map((row) => `Without all ${count(row.count)} ${row.error}, AP would gain ${rate(row.ap_gain)}.`)
    .join(" ");
}

function showConfusion() {
  const { names, counts } = data.confusion;
  const head = names.map((name) => html("th", { scope: "col" }, [html("span", {}, wrapping(name))]));
  const rows = counts.flatMap((row, index) => {
    if (names[index] === AMONG_OTHERS) return []; // it is only a column
    const most = Math.max(1, ...row);
    const cells = row.map((number, column) => {
      const style = `background: rgb(var(--${column === index ? "right" : "wrong"}) / ${(0.5 * number) / most})`;
      return html("td", { style, title: `target: ${names[index]}; predicted: ${names[column]}` }, [number || ""]);
    });
    const name = html("th", { scope: "row", class: "text" }, wrapping(names[index]));
    return html("tr", {}, [name, ...cells]);
  });
  $("confusion").append(html("table", {}, [html("tr", {}, [html("td"), ...head]), ...rows]));
  $("pooled-classes").hidden = !names.includes(AMONG_OTHERS);
  $("confusions").append(table(data.confusions));
}

showErrors();
showConfusion();
