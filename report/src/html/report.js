
"use strict";
// Text from the traced program reaches the page only through textContent and attributes that hold text.
const byId = (id) => document.getElementById(id);
const targets = JSON.parse(byId("data").textContent);
const ROW_PIXELS = 20;
const LISTED_MARKS = 500;
// The views of a target start with the whole run, by event and by time.
const WHOLE_RUN = ["the whole run, by event", "the whole run, by time"];
let target, views, chart, index, zoom = [];

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function size(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  if (bytes < 1023.95 * 2 ** 10) return `${(bytes / 2 ** 10).toFixed(1)} KiB`;
  if (bytes < 1023.95 * 2 ** 20) return `${(bytes / 2 ** 20).toFixed(1)} MiB`;
  return `${(bytes / 2 ** 30).toFixed(2)} GiB`;
}

function rowsOf(node) {
  const rows = [];
  for (; node; node = target.nodes[node - 1][0]) rows.unshift(target.labels[target.nodes[node - 1][1]]);
  const folds = byId("fold").checked && rows.some(([, isUsers]) => isUsers);
  return rows.filter(([, isUsers], row) => !folds || isUsers || row === 0 || rows[row - 1][1]);
}

function tree() {
  const own = new Map();
  for (const [, , changes] of target.moments.slice(0, index + 1)) {
    for (let at = 0; at < changes.length; at += 2) own.set(changes[at], changes[at + 1]);
  }
  const root = { label: "all", bytes: 0, callees: new Map() };
  for (const [node, bytes] of own) {
    if (!bytes) continue;
    let frame = root;
    root.bytes += bytes;
    for (const [label, isUsers] of rowsOf(node)) {
      if (!frame.callees.has(label)) frame.callees.set(label, { label, isUsers, bytes: 0, callees: new Map() });
      frame = frame.callees.get(label);
      frame.bytes += bytes;
    }
  }
  return root;
}

function drawFlame() {
  const root = tree(), bars = [], wanted = byId("search").value.toLowerCase();
  let rows = 0;
  function paint(frame, path, left, width) {
    if (width < 0.1) return;
    const isFound = wanted && frame.label.toLowerCase().includes(wanted);
    const bar = element("div", {
      className: isFound ? "found" : frame.isUsers ? "users" : "",
      textContent: `${frame.label} ${size(frame.bytes)}`,
      title: `${frame.label}: ${frame.bytes.toLocaleString("en")} bytes`,
      onclick: () => { zoom = path; drawFlame(); },
    });
    Object.assign(bar.style, { left: `${left}%`, width: `${width}%`, top: `${path.length * ROW_PIXELS}px` });
    bars.push(bar);
    rows = Math.max(rows, path.length + 1);
    const chosen = frame.callees.get(zoom[path.length]);
    if (chosen) return paint(chosen, [...path, chosen.label], left, width);
    for (const callee of [...frame.callees.values()].sort((one, other) => other.bytes - one.bytes)) {
      const share = (width * callee.bytes) / frame.bytes;
      paint(callee, [...path, callee.label], left, share);
      left += share;
    }
  }
  paint(root, [], 0, 100);
  byId("flame").replaceChildren(...bars);
  byId("flame").style.height = `${rows * ROW_PIXELS}px`;
  byId("flame-title").textContent = `${size(root.bytes)} live at ${target.moments[index][0]}`;
}

function nearest(distance) {
  const distances = target.moments.map(distance);
  return distances.indexOf(distances.reduce((one, other) => Math.min(one, other)));
}

function drawDetails() {
  const found = nearest((moment, at) => (moment[3] ? Math.abs(at - index) : Infinity));
  const [name, , , { sites, segments, summary, count, note }] = target.moments[found];
  const where = found === index ? name : `${name}, the nearest mark that has them`;
  const row = (...cells) => element("tr", {}, ...cells.map((cell) => element("td", {}, ...[cell].flat())));
  byId("holders-title").textContent = `Sites and holders at ${where}`;
  byId("holders").tBodies[0].replaceChildren(...sites.map(([bytes, blocks, place, source, holder]) =>
    row(size(bytes), `${blocks}`, [place, element("small", {}, source ?? "")], holder ?? "unknown")));

  const sum = (pieces) => pieces.reduce((total, [bytes]) => total + bytes, 0);
  const widest = Math.max(...segments.map(([pieces]) => sum(pieces)));
  const shown = count > segments.length ? `${segments.length} are drawn, by free memory.` : "";
  byId("segments-title").textContent = `Segments at ${where}`;
  byId("segments-note").textContent = [summary && `${summary}.`, shown, note].filter(Boolean).join(" ");
  byId("segments").tBodies[0].replaceChildren(...segments.map(([pieces, remark, pin]) => {
    const bar = element("div", { className: "bar", title: remark });
    bar.style.width = `${(100 * sum(pieces)) / widest}%`;
    for (const [bytes, state] of pieces) {
      bar.appendChild(element("div", { className: state, title: `${size(bytes)} ${state}` })).style.flex = `${bytes} 0 0`;
    }
    return row(size(sum(pieces)), size(sum(pieces.filter(([, state]) => state === "free"))), bar, pin ?? "");
  }));
}

// Where a moment lies on the chart's axis.
function placeOf([, timeUs, , , position]) {
  return chart.querySelector(".plot").dataset.axis === "time" ? timeUs : position;
}

function drawCursor() {
  const plot = chart.querySelector(".plot"), { start, end } = plot.dataset;
  const share = (placeOf(target.moments[index]) - start) / (end - start);
  const cursor = chart.querySelector(".cursor") ?? chart.appendChild(plot.cloneNode());
  const x = plot.x.baseVal.value + plot.width.baseVal.value * share;
  const stroke = share >= 0 && share <= 1 ? "#000" : "none";
  for (const [key, value] of Object.entries({ class: "cursor", x, width: 1, stroke })) cursor.setAttribute(key, value);
}

function showView(number) {
  chart = views[number];
  byId("view").selectedIndex = number;
  for (const other of views) other.style.display = other === chart ? "block" : "none";
}

function placeUnder(event) {
  const plot = chart.querySelector(".plot"), box = plot.getBoundingClientRect();
  const start = Number(plot.dataset.start);
  return start + ((event.clientX - box.left) / box.width) * (plot.dataset.end - start);
}

// To the iteration under the pointer, or the nearest that the page has.
function toggleZoom(event) {
  const isWhole = byId("view").selectedIndex < WHOLE_RUN.length;
  const byEvent = byId("view").selectedIndex === 0;
  const position = byEvent ? placeUnder(event) : target.moments[index][4];
  const distances = target.iterations.map(([, start, end]) => Math.max(start + 1 - position, position - end, 0));
  const found = distances.indexOf(Math.min(...distances));
  showView(isWhole && found >= 0 ? WHOLE_RUN.length + found : 0);
  drawCursor();
}

function go(to) {
  index = Math.max(0, Math.min(to, target.moments.length - 1));
  byId("mark").value = target.moments[index][0];
  byId("mark").setCustomValidity("");
  byId("slider").value = index;
  drawCursor();
  drawFlame();
  drawDetails();
}

function goToName(name) {
  const isWanted = ([other]) => other === name || other.startsWith(`${name} `) || other.startsWith(`${name}:`);
  const found = target.moments.findLastIndex(isWanted);
  if (found >= 0) go(found);
  else byId("mark").setCustomValidity("This page has no such mark");
}

function show(number) {
  const charts = [...byId("charts").children];
  [target, views, zoom] = [targets[number], [...charts[number].children], []];
  charts.forEach((other, at) => (other.hidden = at !== number));
  const names = [...WHOLE_RUN, ...target.iterations.map(([name]) => name)];
  byId("view").replaceChildren(...names.map((name) => element("option", {}, name)));
  showView(0);
  const stride = Math.ceil(target.moments.length / LISTED_MARKS);
  const listed = target.moments.filter((moment, at) => moment[3] || at % stride === 0);
  byId("marks").replaceChildren(...listed.map(([value]) => element("option", { value })));
  byId("slider").max = target.moments.length - 1;
  byId("left-out").textContent = target.leftOut ? `${target.leftOut.toLocaleString("en")} marks are left out, to keep this file small.` : "";
  // Folded, a job that runs inside one library call would be a single frame.
  byId("fold").checked = !target.hasOneSite;
  goToName(target.first);
}

if (targets.length) {
  byId("target").append(...targets.map(({ title }) => element("option", {}, title)));
  byId("target").hidden = targets.length === 1;
  byId("target").onchange = (event) => show(event.target.selectedIndex);
  byId("previous").onclick = () => go(index - 1);
  byId("next").onclick = () => go(index + 1);
  byId("slider").oninput = (event) => go(Number(event.target.value));
  byId("mark").onchange = (event) => goToName(event.target.value.trim());
  byId("fold").onchange = byId("search").oninput = drawFlame;
  byId("charts").onclick = (event) => {
    const place = placeUnder(event), byTime = chart.querySelector(".plot").dataset.axis === "time";
    go(nearest(([, timeUs, , , position]) => Math.abs((byTime ? timeUs : position) - place)));
  };
  byId("charts").ondblclick = toggleZoom;
  byId("view").onchange = (event) => {
    showView(event.target.selectedIndex);
    drawCursor();
  };
  show(0);
}
