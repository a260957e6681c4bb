// Lines are lists of [x, y], by the name of their style. x runs over `span`, and y from 0 to 1.
function chart(node, xName, lines, dots, span = [0, 1]) {
  const [low, width] = [span[0], span[1] - span[0] || 1];
  const x = (value) => 36 + (310 * (value - low)) / width;
  const y = (value) => 280 - 270 * value;
  const parts = [svg("text", { x: 191, y: 314, "text-anchor": "middle" }, [xName])];
  for (const tick of [0, 0.2, 0.4, 0.6, 0.8, 1]) {
    const across = low + tick * width;
    parts.push(
      svg("path", { class: "grid", d: `M${x(across)} ${y(0)}V${y(1)}M${x(low)} ${y(tick)}H${x(low + width)}` }),
      svg("text", { x: x(across), y: 296, "text-anchor": "middle" }, [Number(across.toPrecision(3))]),
      svg("text", { x: 30, y: y(tick) + 4, "text-anchor": "end" }, [tick]),
    );
  }
  for (const [style, points] of Object.entries(lines)) {
    parts.push(svg("polyline", { class: style, points: points.map(([across, up]) => `${x(across)},${y(up)}`).join(" ") }));
  }
  for (const [across, up] of dots.filter((dot) => dot.every(Number.isFinite))) {
    parts.push(svg("circle", { class: "dot", cx: x(across), cy: y(up), r: 5 }));
  }
  node.replaceChildren(...parts);
}
