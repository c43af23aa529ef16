#!/usr/bin/env python3
"""Times one build of a text model at several lengths, beside ONNX Runtime, and compares their results.

Models are as Optimum exports them. docs/performance.md describes the method.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime

ROOT = Path(__file__).resolve().parents[2]
ROUNDS = 5
ROUND_SECONDS = 0.3
# Texts and tokens.
SIZES = [(1, 1), (1, 12), (1, 70), (1, 256), (3, 37), (4, 256)]
DIMENSIONS = "--dimensions=batch_size=1..=4,sequence_length=1..=256"
PROMPT = [504, 3575, 282, 4649, 314, 7042, 28, 284, 260, 3575, 282, 7158, 314]

MANIFEST = """
[package]
name = "decode"
edition = "2024"
[workspace]
[dependencies]
nnbake = {{ path = {root} }}
[[bin]]
name = "decode"
path = "decode.rs"
"""


def peer(model: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model, options)


def fastest_run(session: onnxruntime.InferenceSession, inputs: dict[str, np.ndarray]) -> float:
    end, fastest = time.perf_counter() + ROUND_SECONDS, float("inf")
    while (start := time.perf_counter()) < end:
        session.run(None, inputs)
        fastest = min(fastest, time.perf_counter() - start)
    return fastest


def encoder(model: Path, program: Path, folder: Path) -> None:
    session = peer(model)
    for shape in SIZES:
        values = {
            "input_ids": np.random.default_rng(0).integers(1000, 20000, shape),
            "attention_mask": np.ones(shape, np.int64),
            "token_type_ids": np.zeros(shape, np.int64),
        }
        inputs = {port.name: values[port.name] for port in session.get_inputs()}
        for name, array in inputs.items():
            np.save(folder / f"{name}.npy", array)
        arguments = [str(model), DIMENSIONS, "--input", *(f"{folder / name}.npy" for name in inputs)]
        subprocess.check_output([program, "run", *arguments, "--out", folder, "--npy"])
        expected = session.run(None, inputs)[0]
        error = np.abs(np.load(folder / "output0.npy") - expected).max() / np.abs(expected).max()

        bench = [str(program), "bench", *arguments, f"--duration={ROUND_SECONDS * 1000:.0f}", "--json"]
        ours = theirs = float("inf")
        for _ in range(ROUNDS):
            ours = min(ours, json.loads(subprocess.check_output(bench))["seconds"])
            theirs = min(theirs, fastest_run(session, inputs))
        print(
            f"{shape}: {theirs * 1e3:.2f} ms against {ours * 1e3:.2f}, {theirs / ours:.2f}x, error {error:.0e}"
        )


def decode(session: onnxruntime.InferenceSession, runs: int) -> list[tuple[float, int]]:
    """The seconds of each run, and the token that it chose."""
    caches = [port for port in session.get_inputs() if port.name.startswith("past")]
    past = {port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32) for port in caches}
    text, seen, steps = list(PROMPT), 0, []
    for _ in range(runs):
        inputs = {
            "input_ids": np.array([text[seen:]]),
            "attention_mask": np.ones((1, len(text)), np.int64),
            "position_ids": np.arange(seen, len(text))[None],
        }
        start = time.perf_counter()
        scores, *present = session.run(None, inputs | past)
        steps.append((time.perf_counter() - start, int(scores[0, -1].argmax())))
        past, seen = dict(zip(past, present, strict=True)), len(text)
        text.append(steps[-1][1])
    return steps


def decoder(model: Path, folder: Path) -> None:
    (folder / "model").symlink_to(model.resolve().parent)
    (folder / "Cargo.toml").write_text(MANIFEST.format(root=json.dumps(str(ROOT))))
    for file in [ROOT / "Cargo.lock", Path(__file__).with_name("decode.rs")]:
        shutil.copy(file, folder)
    target = ROOT / "target" / "decode"
    subprocess.run(["cargo", "build", "--quiet", "--release", "--target-dir", target], cwd=folder, check=True)

    session, ours, theirs = peer(model), [], []
    for _ in range(ROUNDS):
        lines = subprocess.check_output([target / "release" / "decode", *map(str, PROMPT)]).splitlines()
        ours.append([(float(seconds), int(token)) for seconds, token in map(bytes.split, lines)])
        theirs.append(decode(session, len(lines)))
    for name, rounds in [("ONNX Runtime", theirs), ("nnbake", ours)]:
        prompt = min(steps[0][0] for steps in rounds)
        token = min(statistics.median(seconds for seconds, _ in steps[1:]) for steps in rounds)
        print(f"{name}: the prompt takes {prompt * 1e3:.1f} ms, and then {1 / token:.1f} tokens a second")
    if [token for _, token in ours[0]] != [token for _, token in theirs[0]]:
        raise SystemExit("the tokens differ")
    print(f"all {len(ours[0])} tokens are the same")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["encoder", "decoder"])
    parser.add_argument("folder", type=Path, help="it holds model.onnx")
    parser.add_argument("--program", type=Path, default=ROOT / "target/release/nnbake")
    arguments = parser.parse_args()
    model = arguments.folder / "model.onnx"
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.kind == "encoder":
            encoder(model, arguments.program, Path(scratch))
        else:
            decoder(model, Path(scratch))


if __name__ == "__main__":
    main()
