// This run against a baseline, and groups of images against the whole.
const signed = (value) => (value > 0 ? "+" : "") + rate(value);
const verdictOf = ({ verdict }) => html("span", { class: `verdict ${verdict.replaceAll(" ", "-")}` }, [verdict]);

function withInterval(value, low, high, write = rate) {
  const interval = low === null ? [] : [html("small", {}, [`${write(low)} to ${write(high)}`])];
  return html("span", { class: "estimate" }, [write(value), ...interval]);
}

const comparedRow = (row) => ({
  ...(row.metric ? { metric: heading(row.metric) } : { name: row.name }),
  this_run_is: verdictOf(row),
  difference: withInterval(row.difference, row.low, row.high, signed),
  baseline: row.a,
  this_run: row.b,
  ...(row.metric ? {} : { targets: row.targets }),
});

const sliceRow = (row) => ({
  slice: row.slice,
  the_model_does: verdictOf(row),
  gap: withInterval(row.gap, row.gap_low, row.gap_high, signed),
  map: withInterval(row.map, row.low, row.high),
  expected: row.expected,
  images: row.images,
  targets: row.targets,
});

if (data.comparison) {
  const { models, summary, classes } = data.comparison;
  for (const [role, name] of Object.entries(models)) $("models").append(html("dt", {}, [role]), html("dd", {}, wrapping(name)));
  section("compared", summary.map(comparedRow));
  section("compared-classes", classes.map(comparedRow));
}
section("slices", data.slices?.map(sliceRow));
