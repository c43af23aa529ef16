#!/usr/bin/env python3
"""Makes three ensembles of 500 trees and some STFTs, times them beside ONNX Runtime, and compares their results.

docs/performance.md describes the method.
"""

import argparse
import json
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from benchmark_text import ROOT, ROUND_SECONDS, ROUNDS, fastest_run, peer
from onnx import TensorProto, helper, numpy_helper

TREES = 500
FEATURES = 30
ROWS = 1000
SAMPLE_RATE = 16000


def samples(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows, and a noisy function of all their features."""
    random = np.random.default_rng(seed)
    rows = random.normal(size=(count, FEATURES)).astype(np.float32)
    targets = np.sin(2 * rows).sum(axis=1) + (rows[:, ::2] * rows[:, 1::2]).sum(axis=1)
    return rows, targets + random.normal(size=count)


def xgboost() -> onnx.ModelProto:
    import onnxmltools
    from onnxmltools.convert.common.data_types import FloatTensorType
    from xgboost import XGBRegressor

    fitted = XGBRegressor(n_estimators=TREES, max_depth=6, learning_rate=0.05).fit(*samples(10_000, 0))
    model: onnx.ModelProto = onnxmltools.convert_xgboost(
        fitted, initial_types=[("x", FloatTensorType([None, FEATURES]))]
    )
    return model


def lightgbm() -> onnx.ModelProto:
    import onnxmltools
    from lightgbm import LGBMRegressor
    from onnxmltools.convert.common.data_types import FloatTensorType

    fitted = LGBMRegressor(n_estimators=TREES, num_leaves=31, verbose=-1).fit(*samples(10_000, 0))
    model: onnx.ModelProto = onnxmltools.convert_lightgbm(
        fitted, initial_types=[("x", FloatTensorType([None, FEATURES]))]
    )
    return model


def random_forest() -> onnx.ModelProto:
    """Three classes, and trees that grow until each leaf is pure."""
    from skl2onnx import to_onnx
    from sklearn.ensemble import RandomForestClassifier

    rows, targets = samples(2_000, 0)
    fitted = RandomForestClassifier(TREES, random_state=0).fit(rows, np.digitize(targets, [-2, 2]))
    model: onnx.ModelProto = to_onnx(fitted, rows[:1], options={"zipmap": False})
    return model


def one_node(operator: str, shape: list[int | None], constants: dict[str, np.ndarray]) -> onnx.ModelProto:
    graph = helper.make_graph(
        [helper.make_node(operator, ["x", *constants], ["y"])],
        operator,
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [onnx.ValueInfoProto(name="y")],
        [numpy_helper.from_array(values, name) for name, values in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def stft(points: int) -> onnx.ModelProto:
    constants = {"step": np.array(160), "window": np.hanning(points).astype(np.float32)}
    return one_node("STFT", [1, None, 1], constants)


def stored(folder: Path, name: str, make: Callable[[], onnx.ModelProto]) -> Path:
    path = folder / f"{name}.onnx"
    if not path.exists():
        onnx.save(make(), path)
    return path


def compare(program: Path, model: Path, values: np.ndarray, call_seconds: float) -> None:
    folder, session = model.parent, peer(model)
    inputs = {session.get_inputs()[0].name: values}
    np.save(folder / "input.npy", values)
    arguments = [str(model), f"--input-shapes={[list(values.shape)]}", f"--input={folder / 'input.npy'}"]
    subprocess.check_output([program, "run", *arguments, "--out", folder, "--npy"])
    error = max(
        np.abs(np.load(folder / f"output{index}.npy") - expected).max() / max(np.abs(expected).max(), 1e-30)
        for index, expected in enumerate(session.run(None, inputs))
    )

    bench = [str(program), "bench", *arguments, f"--duration={ROUND_SECONDS * 1000:.0f}", "--json"]
    ours = theirs = float("inf")
    for _ in range(ROUNDS):
        ours = min(ours, json.loads(subprocess.check_output(bench))["seconds"])
        theirs = min(theirs, fastest_run(session, inputs) - call_seconds)
    times = f"{theirs * 1e6:,.1f} µs against {ours * 1e6:,.1f}"
    print(f"{model.stem} {values.shape}: {times}, {theirs / ours:.2f}x, error {error:.0e}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=ROOT / "target/classical", help="it keeps the models")
    parser.add_argument("--program", type=Path, default=ROOT / "target/release/nnbake")
    arguments = parser.parse_args()
    folder = arguments.folder
    folder.mkdir(parents=True, exist_ok=True)

    idle = peer(stored(folder, "identity", lambda: one_node("Identity", [1], {})))
    call_seconds = min(fastest_run(idle, {"x": np.zeros(1, np.float32)}) for _ in range(ROUNDS))
    print(f"a call from Python takes {call_seconds * 1e6:.1f} µs, which ONNX Runtime's times leave out")

    rows, _ = samples(ROWS, 1)
    for make in [xgboost, lightgbm, random_forest]:
        for count in [1, ROWS]:
            compare(arguments.program, stored(folder, make.__name__, make), rows[:count], call_seconds)
    signal = np.random.default_rng(0).normal(size=(1, SAMPLE_RATE, 1)).astype(np.float32)
    for points in [512, 400]:
        model = stored(folder, f"stft_{points}", partial(stft, points))
        for length in [points, SAMPLE_RATE]:
            compare(arguments.program, model, signal[:, :length], call_seconds)


if __name__ == "__main__":
    main()
