// What all charts share, and those that plotly draws.
// Names come from the user's program. They reach the page only through element(), as text nodes,
// and reach plotly, which reads tags and templates in its strings, only through plain().
"use strict";

// As a timeline stacks them, from the bottom up. report.css has a colour for each.
const CATEGORIES = ["workspaces", "parameters", "parameter shards", "replicas", "optimizer state",
  "other tensors", "gradient buckets", "inputs", "gradients", "saved activations", "gathered parameters",
  "gathered outputs", "optimizer temporaries", "temporaries"];
const UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];
const CONFIG = { displayModeBar: false, responsive: true, showTips: false, doubleClick: "reset" };
const FONT = getComputedStyle(document.body).fontFamily;
const tooltip = document.getElementById("tooltip");

// Text

const themed = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
const PALETTE = ["parameters", "saved-activations", "gradients", "optimizer-state", "temporaries", "inputs",
  "optimizer-temporaries", "other-tensors", "replicas", "gathered-outputs", "workspaces"].map(themed);
const plain = (text) => text.replace(/[&<>%$]/g, (char) => `&#${char.charCodeAt(0)};`);
const thousands = (count) => count.toLocaleString("en-US");
const sum = (counts) => counts.reduce((total, count) => total + count, 0);

function unitOf(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), UNITS.length - 1);
  return { name: UNITS[power], bytes: 1024 ** power };
}

function size(bytes) {
  const unit = unitOf(bytes);
  return `${(bytes / unit.bytes).toFixed(unit.bytes > 1 ? 1 : 0)} ${unit.name}`;
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function sourceOf(label) {
  const listed = label.anchor && document.getElementById(label.anchor);
  return listed ? listed.querySelector("code").textContent.trim() : "";
}

const describe = (label) => [`${label.text} ${label.anchor ? label.detail : ""}`.trim(),
  label.anchor ? sourceOf(label) : label.detail];

// Parts that all charts share

// A name keeps its colour in all the charts of a device, unless that would make two look alike.
// Callers pass the largest first.
function paint(figure, parts) {
  const known = (figure.closest("section").colours ??=
    new Map(CATEGORIES.map((name) => [name, themed(name.replace(" ", "-"))])));
  const uses = (color) => [...known.values()].filter((other) => other === color).length;
  const unused = new Set([...PALETTE].sort((one, other) => uses(one) - uses(other)));
  const plainParts = parts.filter(({ label }) => label.tone === "plain");
  for (const part of parts) part.color = themed(part.label.tone);
  for (const part of plainParts) {
    if (unused.delete(known.get(part.label.text))) part.color = known.get(part.label.text);
  }
  plainParts.filter((part) => !part.color).forEach((part, index) => {
    part.color = [...unused][index] ?? PALETTE[index % PALETTE.length];
    if (!known.has(part.label.text)) known.set(part.label.text, part.color);
  });
}

function legendRow(label, swatch, bytes) {
  const source = sourceOf(label);
  const name = source ? element("a", { href: `#${label.anchor}` }, label.text) : label.text;
  const detail = source || label.detail || "";
  return element("div", {}, swatch,
    element("span", { className: label.tone, title: detail }, name, element("small", {}, detail)),
    element("span", { className: "number" }, size(bytes)));
}

const swatch = (style, className = "") => element("i", { style, className });

function layoutWith(own) {
  const font = { family: FONT, size: 12, color: themed("muted") };
  return { font, paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)", showlegend: false, ...own };
}

function axis(own) {
  return { gridcolor: themed("rule"), linecolor: themed("rule"), zeroline: false, ...own };
}

// Replaces whatever the figure showed before, with its listeners.
function plot(figure, traces, layout, listeners) {
  const area = figure.querySelector(".drawing");
  const reset = figure.querySelector(".reset");
  const whole = structuredClone({ "xaxis.range": layout.xaxis?.range, "yaxis.range": layout.yaxis?.range });
  Plotly.newPlot(area, traces, layoutWith(layout), CONFIG);
  reset.hidden = true;
  reset.onclick = () => Plotly.relayout(area, structuredClone(whole));
  area.on("plotly_relayout", () => {
    if (!layout.xaxis) return;
    reset.hidden = ["xaxis", "yaxis"].every((name) =>
      String(area.layout[name].range) === String(whole[`${name}.range`]));
  });
  for (const [event, listener] of Object.entries(listeners)) area.on(`plotly_${event}`, listener);
}

function showTooltip(lines) {
  tooltip.replaceChildren(...lines.filter(Boolean).map((line) => element("div", {}, line)));
  tooltip.hidden = !tooltip.children.length;
}

const tooltips = (linesAt) => ({
  hover: ({ points: [point] }) => showTooltip(linesAt(point)), unhover: () => showTooltip([]) });

function moveTooltip({ clientX, clientY }) {
  const flipX = clientX > innerWidth / 2;
  const flipY = clientY > innerHeight - 140;
  Object.assign(tooltip.style, {
    left: flipX ? "" : `${clientX + 14}px`, right: flipX ? `${innerWidth - clientX + 14}px` : "",
    top: flipY ? "" : `${clientY + 14}px`, bottom: flipY ? `${innerHeight - clientY + 14}px` : "",
  });
}

// Memory over steps

function decoded({ label, changes }) {
  let level = 0;
  const values = changes.map((change) => (level += change));
  return { label, values, top: Math.max(...values) };
}

function stepMarks(data, unit, capacity) {
  const shapes = [];
  const annotations = [];
  const note = (text, color, place) => annotations.push({
    text: plain(text), font: { color }, showarrow: false, bgcolor: themed("box"), ...place });
  const level = (text, bytes, dash, place) => {
    const y = bytes / unit.bytes;
    const line = { color: themed("text"), width: 1, dash };
    shapes.push({ type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y, line });
    note(`${text} ${size(bytes)}`, themed("text"), { xref: "paper", y, yanchor: "bottom", yshift: 2, ...place });
  };
  const hasBands = Object.keys(data.bands).length > 0;
  if (data.peak) level(hasBands ? "peak of the run:" : "highest:", data.peak, "4px,4px", { x: 0.005, xanchor: "left" });
  if (capacity) level("capacity:", capacity, "solid", { x: 0.4, xanchor: "left" });
  if (data.stop) {
    const { step, text } = data.stop;
    const color = themed("blamed");
    const isLate = step * 2 > data.steps[0] + data.steps.at(-1);
    shapes.push({ type: "line", yref: "paper", x0: step, x1: step, y0: 0, y1: 1, line: { color, width: 2 } });
    note(text, color, { x: step, yref: "paper", y: 1, yanchor: "bottom", xanchor: isLate ? "right" : "left" });
  }
  return { shapes, annotations };
}

function drawSteps(figure, data, grouping) {
  const { steps, stop, peaks } = data;
  const bands = (data.bands[grouping] ?? []).map(decoded);
  const lines = data.lines.map(decoded);
  paint(figure, [...bands].sort((one, other) => other.top - one.top));
  lines.forEach((line, index) => {
    line.color = bands.length ? [themed("muted"), themed("pending")][index] : PALETTE[index];
    line.dash = bands.length && index ? "dot" : "solid";
  });

  const totals = steps.map((_, index) => sum(bands.map((band) => band.values[index])));
  const highest = Math.max(data.peak, ...totals, ...lines.map((line) => line.top), 1);
  const capacity = data.capacity < highest * 2 ? data.capacity : 0; // else it would flatten the rest
  const top = Math.max(highest, capacity) * 1.1;
  const unit = unitOf(top / 2);
  const trace = ({ values }, own) => ({
    x: steps, y: values.map((bytes) => bytes / unit.bytes), mode: "lines", hoverinfo: "none", ...own });
  const markers = (x, bytes, marker) => ({
    x, y: x.map(() => bytes / unit.bytes), mode: "markers", marker, hoverinfo: "skip", cliponaxis: false });
  const traces = [
    ...(peaks.length ? [{ x: steps, y: peaks.map((bytes) => bytes && bytes / unit.bytes), hoverinfo: "none",
      mode: steps.length > 80 ? "lines" : "lines+markers", marker: { size: 4 }, cliponaxis: false,
      line: { color: themed("text"), width: 1.5 }, fill: "tozeroy", fillcolor: `${themed("vague")}30` }] : []),
    ...bands.map((band) => trace(band, { stackgroup: "bands", fillcolor: `${band.color}d9`, line: { width: 0 } })),
    ...lines.map((line) => trace(line, { line: { color: line.color, dash: line.dash, width: 2 } })),
    markers(data.scannedAt, 0, { symbol: "triangle-up", size: 8, color: themed("text") }),
    markers(stop?.bytes ? [stop.step] : [], stop?.bytes, { symbol: "x", size: 11, color: themed("blamed") }),
  ];

  const showValuesAt = (index) => figure.querySelector(".legend").replaceChildren(
    element("span", { className: "heading" },
      `At ${bands.length ? "the end of " : ""}step ${thousands(steps[index])}${bands.length ? `: ${size(totals[index])}` : ""}`),
    ...[...bands].reverse().map(({ label, color, values }) =>
      legendRow(label, swatch(`background: ${color}`), values[index])),
    ...(peaks[index] ? [legendRow({ text: "peak of this step" }, swatch("", "stroke"), peaks[index])] : []),
    ...lines.map(({ label, color, dash, values }) =>
      legendRow(label, swatch(`color: ${color}; border-top-style: ${dash === "dot" ? "dotted" : dash}`, "stroke"), values[index])),
    ...(stop?.bytes ? [legendRow({ text: "tensors at the refusal" }, element("i", { className: "cross" }, "✖"), stop.bytes)] : []));
  showValuesAt(steps.length - 1);

  const [first, last] = [steps[0], Math.max(steps.at(-1), stop?.step ?? 0)];
  plot(figure, traces, {
    ...stepMarks(data, unit, capacity),
    margin: { l: 72, r: 16, t: stop ? 22 : 6, b: 42 },
    hovermode: "x",
    hoverdistance: -1,
    xaxis: axis({
      range: [first, last + (stop ? (last - first) / 100 : 0)], title: { text: "step", standoff: 4 },
      showgrid: false, ticks: "outside", tickcolor: themed("rule"), tickformat: ",~r", dtick: last - first < 8 ? 1 : undefined,
      showspikes: true, spikemode: "across", spikethickness: -1, spikedash: "solid", spikecolor: themed("muted"),
    }),
    yaxis: axis({ range: [0, top / unit.bytes], ticksuffix: ` ${unit.name} `, exponentformat: "none" }),
  }, {
    hover: ({ points: [point] }) => showValuesAt(steps.indexOf(point.x)),
    unhover: () => showValuesAt(steps.length - 1),
  });
}

// The icicle

function mixed(color, other, share) {
  const channel = (hex, index) => parseInt(hex.slice(1 + index * 2, 3 + index * 2), 16);
  const full = (hex) => (hex.length === 4 ? hex.replace(/\w/g, "$&$&") : hex);
  const channels = [0, 1, 2].map((index) =>
    Math.round(channel(full(color), index) * share + channel(full(other), index) * (1 - share)));
  return `rgb(${channels})`;
}

const ruler = document.createElement("canvas").getContext("2d");

function widthOf(text, fontSize) {
  ruler.font = `${fontSize}px ${FONT}`;
  return ruler.measureText(text).width;
}

// Plotly hides a label that does not fit. The end of a name is what tells it from its neighbours.
function clipped(text, fontSize, room) {
  const width = widthOf(text, fontSize);
  const half = Math.max(Math.floor(text.length * room / width / 2) - 1, 2);
  return width > room ? `${text.slice(0, half)}…${text.slice(-half)}` : text;
}

// `opened` is the number of the node that fills the first column.
function drawIcicle(figure, data, grouping, opened) {
  const whole = [{ text: "all tensors", tone: "rest" }, -2, data.bytes];
  const nodes = [whole, ...data.trees[grouping]].map(([label, parent, bytes], id) =>
    ({ id, label, parent: parent + 1, bytes, depth: 1 }));
  // A stack starts with frames that all share, so the chart and its colours begin where it forks.
  const isTrunk = (node) => !node.id || (grouping === "stack" && node.bytes > data.bytes * 0.98
    && nodes.some(({ parent }) => parent === node.id));
  paint(figure, nodes.filter((node) => !isTrunk(node) && isTrunk(nodes[node.parent]))
    .sort((one, other) => other.bytes - one.bytes));
  for (const node of nodes) {
    const above = nodes[node.parent] ?? { depth: 0, color: themed("vague") };
    node.depth = above.depth + 1;
    node.fill = mixed(node.color ?? above.color, themed("box"), node.color ? 0.55 : 0.28);
    node.color ??= above.color;
  }

  const home = nodes.findLast(isTrunk);
  const start = nodes[opened] ?? home;
  const isInside = (node) => node === start || (node?.id > start.id && isInside(nodes[node.parent]));
  const shown = nodes.filter((node) => isInside(node) && node.depth < start.depth + 5);
  const columns = Math.max(...shown.map((node) => node.depth)) - start.depth + 1;
  const room = figure.querySelector(".drawing").clientWidth / columns - 16;
  const textOf = ({ label, bytes }) => {
    if (bytes < start.bytes * 0.045) return ""; // too thin to show one, and measuring it is slow
    const amount = `<b>${size(bytes)}</b>`;
    const fitted = (text, fontSize, taken = 0) => plain(clipped(text, fontSize, room - taken));
    if (bytes < start.bytes * 0.19) {
      return ` ${fitted(label.text, 13, widthOf(`  ${size(bytes)}  `, 13))}  ${amount}`;
    }
    const below = fitted(sourceOf(label) || label.detail || "", 11);
    return ` ${fitted(label.text, 13)}<br> ${amount}<br> <span style="font-size:11px">${below}</span>`;
  };
  plot(figure, [{
    type: "icicle",
    ids: shown.map(({ id }) => `node ${id}`),
    labels: shown.map(({ id }) => `node ${id}`),
    parents: shown.map((node) => (node === start ? "" : `node ${node.parent}`)),
    values: shown.map(({ bytes }) => bytes),
    text: shown.map(textOf),
    customdata: shown.map(({ id }) => id),
    marker: { colors: shown.map(({ fill }) => fill), line: { color: themed("box"), width: 1.5 } },
    textfont: { color: themed("text"), size: 13 },
    branchvalues: "total", textinfo: "text", hoverinfo: "none", sort: false,
    leaf: { opacity: 1 }, pathbar: { visible: false },
  }], { margin: { l: 0, r: 0, t: 0, b: 0 }, uniformtext: { minsize: 12, mode: "hide" } }, {
    ...tooltips(({ customdata }) => {
      const node = nodes[customdata];
      const share = (node.bytes * 100 / data.bytes).toFixed(1);
      return [...describe(node.label), `${size(node.bytes)}, ${share}% of the whole`];
    }),
    icicleclick: ({ points: [{ customdata }] }) => {
      setTimeout(drawIcicle, 0, figure, data, grouping, customdata === start.id ? start.parent : customdata);
      return false; // plotly's own zoom would keep the labels as they are cut now
    },
  });
  const onclick = () => drawIcicle(figure, data, grouping);
  Object.assign(figure.querySelector(".reset"), { hidden: start === home, onclick });
  tooltip.hidden = true;
}

// The block map

// Packs whole segments into rows of one scale, so that any hole can be compared with any other.
function packRows(segments, width) {
  const gap = Math.min(width / 150, width * 4 / segments.length);
  const ends = [];
  for (const segment of segments) {
    segment.row = ends.findIndex((end) => end + segment.size <= width);
    if (segment.row < 0) segment.row = ends.push(0) - 1;
    segment.start = ends[segment.row];
    ends[segment.row] += segment.size + gap;
  }
  return ends.length;
}

function drawBlocks(figure, data) {
  const { segments } = data;
  const request = data.request <= data.reserved ? data.request : 0; // else it would dwarf the map
  const width = Math.max(segments[0].size, request, data.reserved / 12, 1);
  const rows = packRows(segments, width);
  const unit = unitOf(width / 2);
  const blocks = segments.flatMap((segment) => {
    let end = segment.start;
    return segment.blocks.map(([bytes, merged, kind, line]) => ({
      size: bytes, merged, segment, row: segment.row, start: (end += bytes) - bytes,
      kind: data.kinds[kind], line: data.lines[line] }));
  });
  const kinds = [...data.kinds].sort((one, other) =>
    (other.state === "live") - (one.state === "live") || other.bytes - one.bytes);
  paint(figure, kinds.filter((kind) => kind.state === "live"));
  for (const kind of kinds) kind.color ??= themed(kind.state);

  const bars = (parts, marker, own) => ({
    type: "bar", orientation: "h", width: 0.76, marker, hoverinfo: "skip", ...own,
    y: parts.map((part) => part.row),
    base: parts.map((part) => part.start / unit.bytes),
    x: parts.map((part) => part.size / unit.bytes) });
  const traces = [
    // Live blocks lie on top. One pattern for a whole trace is far quicker than one for each bar.
    ...[...kinds].reverse().flatMap((kind) => ["", "/"].map((shape) => {
      const own = blocks.filter((block) => block.kind === kind && block.merged > 1 === (shape === "/"));
      return bars(own, {
        color: kind.color,
        line: { color: themed("box"), width: own.map((block) => (block.size > width / 200 ? 0.6 : 0)) },
        pattern: { shape, bgcolor: kind.color, fgcolor: themed("text"), fgopacity: 0.25, size: 5 },
      }, { hoverinfo: "none", customdata: own.map((block) => blocks.indexOf(block)) });
    })),
    bars(segments, { color: "rgba(0,0,0,0)", line: {
      color: themed("muted"), width: segments.map((segment) => (segment.size > width / 200 ? 1 : 0.2)) } }),
    bars(request ? [{ row: -1, start: 0, size: request }] : [], { color: themed("text") }, {
      text: [`the refused request: ${size(request)}`], textposition: "auto", insidetextanchor: "middle", textangle: 0,
      insidetextfont: { color: themed("box") }, outsidetextfont: { color: themed("text") } }),
  ];

  figure.querySelector(".legend").replaceChildren(
    element("span", { className: "heading" }, "Blocks, by the line that allocated them"),
    ...kinds.map(({ label, color, state, bytes }) =>
      legendRow(label, swatch(`background: ${color}`, state === "free" ? "hollow" : ""), bytes)));
  figure.querySelector(".drawing").style.height = `${Math.min(Math.max(rows * 28 + 70, 150), 440)}px`;
  plot(figure, traces, {
    barmode: "overlay", hovermode: "closest", margin: { l: 20, r: 20, t: 0, b: 26 },
    xaxis: axis({ range: [-width / unit.bytes / 500, width / unit.bytes * 1.005], ticksuffix: ` ${unit.name}`, showgrid: false, ticks: "outside", tickcolor: themed("rule") }),
    yaxis: { range: [rows - 0.4, request ? -1.5 : -0.5], visible: false },
  }, tooltips(({ customdata }) => {
    const { size: bytes, merged, kind, line, segment } = blocks[customdata];
    const where = segment.merged > 1 ? `${thousands(segment.merged)} small segments` : "a segment";
    return [
      `${size(bytes)} ${kind.state === "live" ? "in use" : kind.label.text}${merged > 1 ? `, in ${thousands(merged)} blocks` : ""}`,
      ...(line ? describe(line) : []),
      `in ${where} of ${size(segment.size)}${segment.stream ? `, stream ${segment.stream}` : ""}`,
    ];
  }));
}
