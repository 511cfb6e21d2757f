// Draws what the server computes. Nothing is fitted here.
"use strict";

const $ = (id) => document.getElementById(id);
const fixed = (value, digits) => (+value.toFixed(digits) + 0).toFixed(digits).replace("-", "−");
const X_TICKS = [-6, -4, -2, 0, 2, 4, 6];

// Clears an SVG and draws its axes. Returns the means to draw in the data's units.
function chart(id, { title, x = [-7, 7], xTicks = X_TICKS, top, yTicks, below = 0 }) {
  const svg = $(id);
  const { width, height } = svg.viewBox.baseVal;
  const [left, right, head, foot] = [42, width - 14, 24, height - 20 - below];
  const across = (value) => left + ((value - x[0]) / (x[1] - x[0])) * (right - left);
  const up = (value) => foot - Math.min(value / top, 1.04) * (foot - head);
  const add = (tag, attributes, text = "") => {
    const node = document.createElementNS(svg.namespaceURI, tag);
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    node.textContent = text;
    svg.append(node);
  };
  const path = (style, d) => d && add("path", { class: style, d });
  const inside = (value) => value >= x[0] && value <= x[1];
  svg.replaceChildren();
  add("text", { x: left, y: 14 }, title);
  for (const tick of yTicks) {
    path("grid", `M${left},${up(tick)}H${right}`);
    add("text", { x: left - 6, y: up(tick) + 4, "text-anchor": "end" }, +tick.toPrecision(2));
  }
  for (const tick of xTicks) {
    add("text", { x: across(tick), y: height - 4, "text-anchor": "middle" }, fixed(tick, 0));
  }
  const points = (xs, ys) => xs.map((at, k) => `${across(at)},${up(ys[k])}`).join("L");
  const strokes = (xs, span) => xs.map((at, k) => (inside(at) ? `M${across(at)},${span(k)}` : "")).join("");
  return {
    line: (style, xs, ys) => path(style, `M${points(xs, ys)}`),
    area: (style, xs, ys) => path(`${style} filled`, `M${left},${foot}L${points(xs, ys)}V${foot}`),
    stems: (style, xs, ys) => path(style, strokes(xs, (k) => `${foot}V${up(ys[k])}`)),
    guides: (xs) => path("guide", strokes(xs, () => `${foot}V${head}`)),
    rug: (style, xs, row) => path(`${style} rug`, strokes(xs, () => `${foot + 4 + 11 * row}v9`)),
  };
}

// An axis that holds `largest`, in a few fixed sizes, so that it seldom jumps.
function axis(largest, tops) {
  const top = tops.find((size) => size >= largest) ?? tops.at(-1);
  return { top, yTicks: [0, top / 2, top] };
}

function drawTilt(found) {
  const { x, theta, crossings } = found;
  const scale = axis(Math.max(...found.tilted), [0.6, 1]);
  const upper = chart("densities", { title: "density", ...scale });
  const largest = Math.max(...found.factor);
  upper.guides(crossings);
  upper.area("reference", x, found.reference);
  upper.area("model", x, found.tilted);
  upper.line("factor", x, found.factor.map((value) => (0.9 * scale.top * value) / largest));
  const lower = chart("classifier", { title: "the classifier: chance that x is from the tilted density", ...axis(1, [1]) });
  lower.guides(crossings);
  lower.line("guide", [-7, 7], [0.5, 0.5]);
  lower.line("data", x, found.classifier);
  $("energy").textContent = `${fixed(theta[0], 2)} x ${theta[1] < -0.005 ? "−" : "+"} ${fixed(Math.abs(theta[1]), 2)} x²`;
  $("log-z").textContent = fixed(found.log_z, 2);
  $("crossings").textContent = crossings.map((at) => fixed(at, 2)).join(" and ") || "every x";
}

function drawFit(found) {
  const { x, losses } = found;
  const upper = chart("recovery", { title: "density", below: 24, ...axis(Math.max(...found.noise), [0.4, 0.8]) });
  upper.line("reference", x, found.noise);
  upper.line("data", x, found.target);
  upper.area("model", x, found.recovered);
  upper.rug("data", found.data_draws, 0);
  upper.rug("reference", found.noise_draws, 1);
  const tops = axis(Math.max(...found.weights), [0.01, 0.05, 0.2, 1]);
  chart("weights", { title: "each noise draw's share of the weight", ...tops }).stems("reference rug", found.noise_draws, found.weights);
  const end = [20, 100, found.most_steps].find((size) => size >= losses.length - 1);
  const xTicks = [0, 1, 2, 3, 4].map((k) => (k * end) / 4);
  chart("losses", { title: "loss, by step", x: [0, end], xTicks, ...axis(0, [0.7]) }).line("model", [...losses.keys()], losses);
  $("steps").textContent = losses.length - 1;
  $("loss").textContent = fixed(losses.at(-1), 4);
  $("total").textContent = fixed(found.total, 2);
  $("ess").textContent = fixed(found.ess, 0);
  $("true-ess").textContent = fixed(found.true_ess, 0);
  $("gauge").value = found.ess;
  mostSteps = found.most_steps;
}

// One request at a time; changes that come meanwhile are drawn by one more.
function follower(address, draw) {
  let running = null;
  const catchUp = async () => {
    try {
      for (let drawn; drawn !== address(); ) {
        const response = await fetch((drawn = address()));
        if (!response.ok) throw new Error(await response.text());
        draw(await response.json());
      }
      $("trouble").hidden = true;
    } catch (error) {
      $("trouble").textContent = `No answer: ${error.message}. Is retilt playground still running?`;
      $("trouble").hidden = false;
      setPlaying(false);
    }
    running = null;
  };
  return () => (running ??= catchUp());
}

let [steps, mostSteps, turn] = [0, Infinity, null];
const updateTilt = follower(() => `tilt?mean=${$("mean").value}&variance=${$("variance").value}`, drawTilt);
const updateFit = follower(() => `nce?mean=${$("noise-mean").value}&spread=${$("noise-spread").value}&steps=${steps}`, drawFit);

function advance(count) {
  steps = Math.min(steps + count, mostSteps);
  return updateFit();
}

async function setPlaying(playing) {
  const own = (turn = playing ? Symbol() : null);
  $("play").textContent = playing ? "Pause" : "Play";
  if (playing && steps === mostSteps) steps = 0;
  while (playing && turn === own) {
    // Slowly at first, where most happens.
    await Promise.all([advance(1 + Math.floor(steps / 20)), new Promise((wake) => setTimeout(wake, 70))]);
    if (steps === mostSteps && turn === own) setPlaying(false);
  }
}

$("play").onclick = () => setPlaying(!turn);
$("step").onclick = () => (setPlaying(false), advance(1));
$("reset").onclick = () => (setPlaying(false), advance(-steps));
for (const slider of document.querySelectorAll("input")) {
  slider.oninput = () => {
    document.querySelector(`output[for="${slider.id}"]`).value = fixed(+slider.value, 2);
    (slider.id.startsWith("noise") ? updateFit : updateTilt)();
  };
  slider.oninput();
}
