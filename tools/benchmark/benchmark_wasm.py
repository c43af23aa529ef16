#!/usr/bin/env python3
"""Times models as WebAssembly under node, beside ONNX Runtime Web.

Needs `rustup target add wasm32-unknown-unknown`, and npm's `onnxruntime-web` in NODE_PATH. That reads only ONNX,
so a TFLite model is timed alone. docs/performance.md describes the method.
"""

import argparse
import json
import os
import shutil
import subprocess
from pathlib import Path

from model_folder import ROOT, Model, load_all
from model_kinds import Network
from speed_report import Result, describe_cpu, microseconds, model_table, summary_table

HERE = Path(__file__).resolve().parent
PROJECT = ROOT / "target" / "benchmark-wasm"
TARGET = "wasm32-unknown-unknown"
ROUND_SECONDS = 0.2
PEER = "ONNX Runtime Web"

MANIFEST = """
[package]
name = "timed"
edition = "2024"
[workspace]
[lib]
path = "lib.rs"
crate-type = ["cdylib"]
[dependencies]
nnbake = {{ path = {root} }}
"""


def create_project() -> None:
    PROJECT.mkdir(parents=True, exist_ok=True)
    (PROJECT / "Cargo.toml").write_text(MANIFEST.format(root=json.dumps(str(ROOT))))
    shutil.copy(ROOT / "Cargo.lock", PROJECT)


def build(model: Model) -> Path:
    """A module that holds the model and its inputs, built with plain `--release` and simd128."""

    def literal(path: Path) -> str:
        return json.dumps(str(path), ensure_ascii=False)

    shapes = f", input_shapes = {model.input_shapes}" if model.is_onnx else ""
    inputs = ", ".join(f"include_bytes!({literal(file)})" for file in model.input_files)
    source = (
        f"nnbake::include_model!(mod network = {literal(model.path)}{shapes});\n"
        f"const INPUTS: &[&[u8]] = &[{inputs}];\n"
        f"include!({literal(HERE / 'wasm_module.rs')});\n"
    )
    (PROJECT / "lib.rs").write_text(source, encoding="utf-8")
    command = ["cargo", "build", "--quiet", "--release", f"--target={TARGET}", "--target-dir=."]
    environment = os.environ | {"RUSTFLAGS": "-Ctarget-feature=+simd128"}
    subprocess.run(command, cwd=PROJECT, env=environment, check=True)
    return PROJECT / TARGET / "release" / "timed.wasm"


def contest(model: Model, rounds: int) -> tuple[Result, str]:
    """The times, and the versions of node and the peer."""
    job = {
        "module": str(build(model)),
        "onnx": str(model.path) if model.is_onnx else None,
        "inputs": [
            {"file": str(file), "type": values.dtype.name, "shape": values.shape}
            for file, values in zip(model.input_files, model.inputs, strict=True)
        ],
        "rounds": rounds,
        "seconds": ROUND_SECONDS,
    }
    report = json.loads(subprocess.check_output(["node", HERE / "wasm_contest.mjs", json.dumps(job)]))
    theirs = {PEER: report["theirs"]} if model.is_onnx else {}
    return Result(model.name, Network.read(model.path).kind(), report["ours"], theirs), report["versions"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folders", nargs="+", type=Path, help="each is laid out like those of fixtures/models"
    )
    parser.add_argument("--rounds", type=int, default=5, help="turns that each contender gets")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds is at least 1")
    models = load_all(options.folders)
    create_project()

    compared = []
    for model in models:
        result, versions = contest(model, options.rounds)
        print(f"{model.name}: {microseconds(result.ours)} µs", flush=True)
        if result.theirs:
            compared.append(result)
    print(f"\nCPU: {describe_cpu()}. One thread of {versions}.")
    if compared:
        print("", summary_table(compared), "", model_table(compared), sep="\n")


if __name__ == "__main__":
    main()
