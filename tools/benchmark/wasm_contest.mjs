// Times a module of benchmark_wasm.py and ONNX Runtime Web in turns, and prints the seconds of their fastest runs.

import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

// Unlike `import`, this looks in NODE_PATH.
const ort = createRequire(import.meta.url)("onnxruntime-web");

const ARRAYS = {
  float32: Float32Array,
  int64: BigInt64Array,
  int32: Int32Array,
  int8: Int8Array,
  uint8: Uint8Array,
  bool: Uint8Array,
};

async function loadOurs(file) {
  const { exports } = (await WebAssembly.instantiate(readFileSync(file))).instance;
  const instance = exports.create();
  return () => exports.run(instance);
}

async function loadTheirs(file, inputs) {
  ort.env.wasm.numThreads = 1;
  const session = await ort.InferenceSession.create(readFileSync(file), { logSeverityLevel: 3 });
  const feeds = {};
  inputs.forEach(({ file, type, shape }, index) => {
    const values = new ARRAYS[type](new Uint8Array(readFileSync(file)).buffer);
    feeds[session.inputNames[index]] = new ort.Tensor(type, values, shape);
  });
  return () => session.run(feeds);
}

async function fastestRun(run, seconds) {
  const end = performance.now() + seconds * 1000;
  let fastest = Infinity;
  do {
    const start = performance.now();
    await run();
    fastest = Math.min(fastest, performance.now() - start);
  } while (performance.now() < end);
  return fastest / 1000;
}

const job = JSON.parse(process.argv[2]);
const runs = { ours: await loadOurs(job.module) };
if (job.onnx) runs.theirs = await loadTheirs(job.onnx, job.inputs);

const report = { versions: `node ${process.versions.node}, with ONNX Runtime Web ${ort.env.versions.web}` };
// The round before the first lets the engine optimize both modules.
for (let round = 0; round <= job.rounds; round++) {
  for (const [name, run] of Object.entries(runs)) {
    report[name] = Math.min(report[name] ?? Infinity, await fastestRun(run, job.seconds));
  }
}
console.log(JSON.stringify(report));
