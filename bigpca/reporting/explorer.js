// The interactive score plot. Its data comes from explorer.py.
"use strict";
(() => {
  const element = (id) => document.getElementById(id);
  const data = JSON.parse(element("data").textContent);
  const [x, y, color] = ["x", "y", "color"].map(element);
  const rows = data.names.map((_, row) => row);
  const type = rows.length > 3000 && document.createElement("canvas").getContext("webgl") ? "scattergl" : "scatter";
  const size = Math.max(3, Math.min(11, 26 / rows.length ** 0.22));
  const CHI_SQUARE_95 = 5.9915;

  // Plotly reads tags and entities in any text that it is given.
  const literal = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

  const MONTH = 30 * 86400;
  const date = (seconds, span) => new Date(1000 * seconds).toISOString().slice(0, span > MONTH ? 10 : 19).replace("T", " ");

  function trace(chosen, name, marker, detail) {
    return {
      type,
      mode: "markers",
      name: literal(name),
      x: chosen.map((row) => data.scores[x.value][row]),
      y: chosen.map((row) => data.scores[y.value][row]),
      text: chosen.map((row) => literal(data.names[row]) + (detail ? `<br>${literal(detail(row))}` : "")),
      hoverinfo: "text",
      marker: { size, opacity: 0.8, ...marker },
    };
  }

  function traces(by) {
    if (!by) return [trace(rows, "", { color: data.plain })];
    const isMissing = (row) => (by.levels ? by.codes[row] < 0 : by.values[row] === null);
    const missing = trace(rows.filter(isMissing), "(missing)", { color: data.missing });
    if (by.levels) {
      const level = (name, code) =>
        trace(rows.filter((row) => by.codes[row] === code), name, { color: by.palette[code] }, () => name);
      return [...by.levels.map(level), missing];
    }
    const known = rows.filter((row) => !isMissing(row));
    const colorbar = { title: { text: literal(by.name), side: "right" }, thickness: 14, len: 0.7, outlinewidth: 0 };
    const [cmin, cmax] = by.range;
    const shown = (value) => (by.dates ? date(value, cmax - cmin) : value);
    if (by.dates) {
      colorbar.tickvals = [0, 0.25, 0.5, 0.75, 1].map((part) => cmin + part * (cmax - cmin));
      colorbar.ticktext = colorbar.tickvals.map(shown);
    }
    const marker = { color: known.map((row) => by.values[row]), colorscale: "Viridis", cmin, cmax, colorbar };
    return [missing, trace(known, by.name, marker, (row) => `${by.name}: ${shown(by.values[row])}`)];
  }

  function ellipse() {
    if (!data.variances || x.value === y.value) return [];
    const [a, b] = [x, y].map((axis) => Math.sqrt(CHI_SQUARE_95 * data.variances[axis.value]));
    return [{ type: "circle", x0: -a, x1: a, y0: -b, y1: b, line: { color: "#555", width: 1, dash: "dash" } }];
  }

  function draw() {
    const by = data.colors[color.value];
    const axis = (menu) => ({ title: { text: data.titles[menu.value] }, zerolinecolor: "#ddd", showgrid: false, showline: true, ticks: "outside" });
    const layout = {
      xaxis: axis(x),
      yaxis: axis(y),
      shapes: ellipse(),
      showlegend: Boolean(by?.levels),
      legend: { title: { text: literal(by?.name ?? "") }, itemsizing: "constant" },
      hovermode: "closest",
      margin: { t: 30, r: 10, b: 50, l: 70 },
      font: { family: "system-ui, sans-serif" },
    };
    const buttons = [["toImage", "zoom2d", "pan2d", "resetScale2d"]];
    const config = { responsive: true, displaylogo: false, modeBarButtons: buttons, toImageButtonOptions: { scale: 3 } };
    Plotly.react("plot", traces(by).filter((drawn) => drawn.x.length), layout, config);
  }

  for (const menu of [x, y]) data.titles.forEach((title, number) => menu.add(new Option(title, number)));
  data.colors.forEach((by, number) => color.add(new Option(by.name, number)));
  color.add(new Option("None", "none"));
  y.value = 1;
  for (const menu of [x, y, color]) menu.addEventListener("change", draw);
  draw();
})();
