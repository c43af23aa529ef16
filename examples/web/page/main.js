import { loadShaders } from "./shaders.js";
import instantiate, { classify, GpuReader } from "./web.js";

const SIDE = 8;
const canvas = document.querySelector("canvas");
const pen = canvas.getContext("2d", { willReadFrequently: true });
Object.assign(pen, { lineWidth: 36, lineCap: "round" });

const instantiated = instantiate();

// Each loader gives a function from 64 pixels to 10 chances.
async function loadWasm() {
  await instantiated;
  return classify;
}

async function loadGpuModel() {
  await instantiated;
  const reader = await GpuReader.open();
  return (pixels) => reader.classify(pixels);
}

async function loadWgsl() {
  const { manifest, run } = await loadShaders("digits.json");
  const [[input], [output]] = [manifest.inputs, manifest.outputs];
  return async (pixels) => {
    const quantized = Int8Array.from(pixels, (ink) => Math.round(Math.fround(ink / input.scale)) + input.zero_point);
    const [scores] = await run([new Uint8Array(quantized.buffer)]);
    return Array.from(new Int8Array(scores), (score) => (score - output.zero_point) * output.scale);
  };
}

// The model learned from digits that are centred and fill the height, and at most three quarters of the width.
function shrink() {
  const { data, width } = pen.getImageData(0, 0, canvas.width, canvas.height);
  const inked = [];
  let [left, right, top, bottom] = [Infinity, 0, Infinity, 0];
  for (let at = 0; 4 * at < data.length; at++) {
    if (data[4 * at + 3] < 128) continue;
    const [x, y] = [at % width, Math.floor(at / width)];
    inked.push([x, y]);
    [left, right, top, bottom] = [Math.min(left, x), Math.max(right, x + 1), Math.min(top, y), Math.max(bottom, y + 1)];
  }
  const [across, down] = [Math.max(bottom - top, (right - left) / 0.75), bottom - top];
  const pixels = new Float32Array(SIDE * SIDE);
  for (const [x, y] of inked) {
    const [column, row] = [(x - (left + right) / 2) / across + 0.5, (y - top) / down].map((at) => Math.floor(SIDE * at));
    pixels[SIDE * row + column] += (SIDE * SIDE) / (across * down);
  }
  return inked.length ? pixels.map((ink) => Math.min(ink, 1)) : null;
}

// Gives a function that shows what a back end makes of the pixels.
function panel(id, loading) {
  const section = document.getElementById(id);
  const output = section.querySelector("output");
  const meters = Array.from({ length: 10 }, (_, digit) => {
    const [label, meter] = ["label", "meter"].map((tag) => document.createElement(tag));
    label.append(digit, meter);
    section.append(label);
    return meter;
  });
  // One after the other, so that the last drawing has the last word.
  let queue = Promise.resolve();
  async function show(pixels) {
    const read = await loading;
    const chances = pixels && (await read(pixels));
    meters.forEach((meter, digit) => (meter.value = chances?.[digit] ?? 0));
    output.value = chances?.indexOf(Math.max(...chances)) ?? "";
  }
  return (pixels) => {
    queue = queue.then(() => show(pixels)).catch(({ message }) => Object.assign(output, { value: message, className: "failed" }));
    return queue;
  };
}

const panels = [panel("wasm", loadWasm()), panel("gpu-model", loadGpuModel()), panel("wgsl", loadWgsl())];
let pending = 0;

async function update() {
  const pixels = shrink();
  document.body.ariaBusy = ++pending > 0;
  await Promise.all(panels.map((show) => show(pixels)));
  document.body.ariaBusy = --pending > 0;
}

let last = null;

function draw({ offsetX, offsetY }) {
  pen.beginPath();
  pen.moveTo(...(last ?? [offsetX, offsetY]));
  pen.lineTo(...(last = [offsetX, offsetY]));
  pen.stroke();
}

canvas.onpointerdown = (event) => {
  canvas.setPointerCapture(event.pointerId);
  draw(event);
};
canvas.onpointermove = (event) => last && draw(event);
canvas.onpointerup = canvas.onpointercancel = () => {
  last = null;
  update();
};
document.querySelector("button").onclick = () => {
  pen.clearRect(0, 0, canvas.width, canvas.height);
  update();
};
update();
