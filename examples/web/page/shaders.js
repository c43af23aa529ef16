// Runs what `nnbake compile --emit wgsl` wrote, by the steps in docs/gpu.md.

async function download(name) {
  const response = await fetch(name);
  if (!response.ok) throw new Error(`${name}: ${response.status} ${response.statusText}`);
  return response;
}

// Gives the manifest, and a function from the bytes of each input to those of each output.
export async function loadShaders(manifestName) {
  const manifest = await (await download(manifestName)).json();
  if (manifest.version !== 1) throw new Error(`${manifestName} has the version ${manifest.version}`);
  const device = await (await navigator.gpu?.requestAdapter())?.requestDevice();
  if (!device) throw new Error("This browser has no WebGPU.");

  const weights = await (await download(manifest.weights)).arrayBuffer();
  const { STORAGE, COPY_SRC, COPY_DST, MAP_READ } = GPUBufferUsage;
  const buffers = manifest.buffers.map(({ bytes, weights_offset }) => {
    const buffer = device.createBuffer({ size: bytes, usage: STORAGE | COPY_SRC | COPY_DST });
    if (weights_offset !== null) device.queue.writeBuffer(buffer, 0, weights, weights_offset, bytes);
    return buffer;
  });
  const compile = async ({ name }) => device.createShaderModule({ code: await (await download(`${name}.wgsl`)).text() });
  const modules = await Promise.all(manifest.shaders.map(compile));

  async function prepare({ shader, bindings, workgroups }) {
    const layout = device.createBindGroupLayout({
      entries: bindings.map(({ written }, binding) => ({
        binding,
        visibility: GPUShaderStage.COMPUTE,
        buffer: { type: written ? "storage" : "read-only-storage" },
      })),
    });
    const pipeline = await device.createComputePipelineAsync({
      layout: device.createPipelineLayout({ bindGroupLayouts: [layout] }),
      compute: { module: modules[shader], entryPoint: manifest.entry_point },
    });
    const entries = bindings.map(({ buffer }, binding) => ({ binding, resource: { buffer: buffers[buffer] } }));
    return { pipeline, workgroups, group: device.createBindGroup({ layout, entries }) };
  }
  const dispatches = await Promise.all(manifest.dispatches.map(prepare));

  // WebGPU copies whole words.
  const padded = (bytes) => 4 * Math.ceil(bytes / 4);

  async function run(inputs) {
    manifest.inputs.forEach(({ buffer, bytes }, index) => {
      const words = new Uint8Array(padded(bytes));
      words.set(inputs[index]);
      if (buffer !== null) device.queue.writeBuffer(buffers[buffer], 0, words);
    });
    const encoder = device.createCommandEncoder();
    encoder.clearBuffer(buffers[manifest.status_buffer]);
    const pass = encoder.beginComputePass();
    for (const { pipeline, group, workgroups } of dispatches) {
      pass.setPipeline(pipeline);
      pass.setBindGroup(0, group);
      pass.dispatchWorkgroups(...workgroups);
    }
    pass.end();
    const copies = [{ buffer: manifest.status_buffer, bytes: 4 }, ...manifest.outputs].map(({ buffer, bytes }) => {
      const copy = device.createBuffer({ size: padded(bytes), usage: MAP_READ | COPY_DST });
      encoder.copyBufferToBuffer(buffers[buffer], 0, copy, 0, copy.size);
      return { copy, bytes };
    });
    device.queue.submit([encoder.finish()]);

    const [status, ...outputs] = await Promise.all(copies.map(async ({ copy, bytes }) => {
      await copy.mapAsync(GPUMapMode.READ);
      const contents = copy.getMappedRange().slice(0, bytes);
      copy.destroy();
      return contents;
    }));
    const failure = manifest.failures[~new Int32Array(status)[0]];
    if (failure) throw new Error(`${failure.layer}: ${failure.reason}`);
    return outputs;
  }
  return { manifest, run };
}
