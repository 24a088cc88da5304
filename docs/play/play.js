import * as ort from "./ort.wasm.min.mjs";

const SIDE = 28, ZOOM = 10, HALF = (SIDE * ZOOM) / 2, ORANGE = "#ff9d2e";
const element = (id) => document.getElementById(id);
const [pad, couplings, drawing] = ["pad", "couplings", "drawing"].map((id) => element(id).getContext("2d"));
const ink = new OffscreenCanvas(2 * HALF, 2 * HALF).getContext("2d", { willReadFrequently: true });
const radians = (degrees) => (degrees * Math.PI) / 180;

// Strokes are upright, and counted from the centre. The first is a 2.
let strokes = [new Path2D("M-45-45C-35-95 55-95 45-35C40 0-20 40-52 76L58 72")];

function paintInk() {
  ink.reset();
  ink.fillRect(0, 0, 2 * HALF, 2 * HALF);
  ink.translate(HALF, HALF);
  ink.rotate(-radians(element("turn").value));
  Object.assign(ink, { strokeStyle: "#fff", lineWidth: 2.4 * ZOOM, lineCap: "round", lineJoin: "round" });
  for (const stroke of strokes) ink.stroke(stroke);
}

function pixels() {
  const { data } = ink.getImageData(0, 0, 2 * HALF, 2 * HALF), sums = new Float32Array(SIDE * SIDE);
  for (let k = 0; k < data.length / 4; k++) {
    const row = Math.floor(k / (2 * HALF) / ZOOM), column = Math.floor((k % (2 * HALF)) / ZOOM);
    sums[row * SIDE + column] += data[4 * k] / ZOOM ** 2;
  }
  return Uint8Array.from(sums, Math.round);
}

function backdrop(context, brightness) {
  context.reset();
  context.globalAlpha = brightness;
  context.drawImage(ink.canvas, 0, 0);
  Object.assign(context, { globalAlpha: 1, strokeStyle: ORANGE, fillStyle: ORANGE, lineWidth: 2 });
  context.translate(HALF, HALF);
}

function showPose({ centre, angle, size }) {
  const half = 10 * ZOOM * size[0];
  pad.translate(ZOOM * centre[0], ZOOM * centre[1]);
  pad.rotate(-radians(angle[0]));
  pad.strokeRect(-half, -half, 2 * half, 2 * half);
  pad.fillRect(-1.5, -half - 12, 3, half + 12);
}

function showCouplings({ parts, votes, couplings: shares }) {
  const most = Math.max(...shares);
  shares.forEach((share, k) => {
    const [from, to] = [parts, votes].map((x) => [ZOOM * x[2 * k], ZOOM * x[2 * k + 1]]);
    couplings.globalAlpha = share / most;
    couplings.stroke(new Path2D(`M${from}L${to}`));
    couplings.fillRect(from[0] - 3, from[1] - 3, 6, 6);
  });
}

function show(found, isEmpty) {
  const best = found.scores.indexOf(Math.max(...found.scores)), image = new ImageData(SIDE, SIDE);
  backdrop(pad, 1);
  backdrop(couplings, 0.25);
  if (!isEmpty) {
    showPose(found);
    showCouplings(found);
    found.drawing.forEach((x, k) => image.data.set([255 * x, 255 * x, 255 * x, 255], 4 * k));
  }
  drawing.putImageData(image, 0, 0);
  found.scores.forEach((score, k) => (element(`score-${k}`).value = score));
  element("answer").textContent = isEmpty ? "Draw a digit." : `${best} at ${Math.round(found.angle[0])}°`;
}

element("scores").innerHTML = Array.from({ length: 10 }, (_, k) => `<label>${k}<meter id="score-${k}"></meter></label>`).join("");
ort.env.wasm.numThreads = 1;
const model = await ort.InferenceSession.create("model.onnx");
let isStale = false, isBusy = false;

// Changes that arrive while the model runs are answered together.
async function update() {
  isStale = true;
  if (isBusy) return;
  for (isBusy = true; isStale; await new Promise(requestAnimationFrame)) {
    isStale = false;
    element("degrees").textContent = `${element("turn").value}°`;
    paintInk();
    const input = new ort.Tensor("uint8", pixels(), [1, SIDE, SIDE, 1]);
    const outputs = Object.entries(await model.run({ input }));
    show(Object.fromEntries(outputs.map(([name, x]) => [name, x.data])), !input.data.some(Boolean));
  }
  isBusy = false;
}

function draw(event) {
  if (!(event.buttons & 1)) return;
  const scale = (2 * HALF) / event.target.clientWidth;
  const at = new DOMMatrix().rotate(+element("turn").value)
    .transformPoint({ x: event.offsetX * scale - HALF, y: event.offsetY * scale - HALF });
  if (event.type === "pointerdown") {
    event.target.setPointerCapture(event.pointerId);
    strokes.push(new Path2D(`M${at.x} ${at.y}`));
  } else if (!event.target.hasPointerCapture(event.pointerId)) return;
  strokes.at(-1).lineTo(at.x, at.y);
  update();
}

element("pad").onpointerdown = element("pad").onpointermove = draw;
element("turn").oninput = update;
element("clear").onclick = () => {
  strokes = [];
  element("turn").value = 0;
  update();
};
update();
