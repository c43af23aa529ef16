"""The runtimes that nnbake is timed against on the CPU."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import metadata

from model_folder import Model

Run = Callable[[], object]


def load_xnnpack(model: Model, threads: int) -> Run:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(model.path), num_threads=threads)
    interpreter.allocate_tensors()
    for port, values in zip(interpreter.get_input_details(), model.inputs, strict=True):
        interpreter.set_tensor(port["index"], values)
    return partial(interpreter.invoke)


def load_onnx_runtime(model: Model, threads: int) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.path, options, providers=["CPUExecutionProvider"])
    names = [port.name for port in session.get_inputs()]
    return partial(session.run, None, dict(zip(names, model.inputs, strict=True)))


def load_openvino(model: Model, threads: int) -> Run:
    import openvino

    core = openvino.Core()
    network = core.read_model(model.path)
    if network.is_dynamic():
        network.reshape(dict(enumerate(model.input_shapes)))
    # Left to itself, it computes in bf16 or f16 where the CPU can, and pins the calling thread.
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "ENABLE_CPU_PINNING": False,
    }
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    for index, values in enumerate(model.inputs):
        request.set_input_tensor(index, openvino.Tensor(values))
    return partial(request.infer, share_outputs=True)


@dataclass(frozen=True)
class Peer:
    name: str
    package: str
    load: Callable[[Model, int], Run]

    def version(self) -> str | None:
        """That of its package, if that is installed."""
        try:
            return metadata.version(self.package)
        except metadata.PackageNotFoundError:
            return None


XNNPACK = Peer("XNNPACK", "ai-edge-litert", load_xnnpack)
ONNX_RUNTIME = Peer("ONNX Runtime", "onnxruntime", load_onnx_runtime)
OPENVINO = Peer("OpenVINO", "openvino", load_openvino)


def peers_of(model: Model, *, is_float: bool) -> list[Peer]:
    """OpenVINO takes only floats, since without VNNI its 8-bit sums saturate."""
    peers = [ONNX_RUNTIME if model.is_onnx else XNNPACK]
    if is_float and OPENVINO.version():
        peers.append(OPENVINO)
    return peers
