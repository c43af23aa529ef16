#!/usr/bin/env python3
"""Times models beside LiteRT with XNNPACK, or beside ONNX Runtime.

docs/performance.md describes the method, and `--write` replaces its table and chart.
"""

import argparse
import json
import re
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from speed_chart import chart

ROOT = Path(__file__).resolve().parents[2]
ROUND_SECONDS = 0.15
# Below this, most of the peer's time is Python's, and the ratio would flatter nnbake.
SHORTEST_COMPARABLE = 5e-6
PEERS = {".tflite": "XNNPACK", ".onnx": "ONNX Runtime"}


@dataclass
class Model:
    """A model's file, and the first case that is recorded beside it."""

    path: Path
    inputs: list[np.ndarray]

    @classmethod
    def load(cls, folder: Path) -> "Model":
        ports = json.loads((folder / "case.json").read_text())["inputs"]
        inputs = [
            np.fromfile(folder / f"case0.in{index}.bin", port["dtype"]).reshape(port["shape"])
            for index, port in enumerate(ports)
        ]
        return cls(next(path for path in folder.glob("model.*") if path.suffix in PEERS), inputs)

    def peer(self, threads: int) -> Callable[[], object]:
        if self.path.suffix == ".onnx":
            import onnxruntime

            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads, options.log_severity_level = threads, 3
            session = onnxruntime.InferenceSession(self.path, options)
            names = [port.name for port in session.get_inputs()]
            return partial(session.run, None, dict(zip(names, self.inputs, strict=True)))

        from ai_edge_litert.interpreter import Interpreter

        interpreter = Interpreter(str(self.path), num_threads=threads)
        interpreter.allocate_tensors()
        for port, values in zip(interpreter.get_input_details(), self.inputs, strict=True):
            interpreter.set_tensor(port["index"], values)
        return partial(interpreter.invoke)

    def time_peer(self, threads: int) -> float:
        """Each round has a peer of its own, so that no idle thread of it spins during nnbake's turn."""
        run = self.peer(threads)
        run()
        end, fastest = time.perf_counter() + ROUND_SECONDS, float("inf")
        while (start := time.perf_counter()) < end:
            run()
            fastest = min(fastest, time.perf_counter() - start)
        return fastest

    def time_nnbake(self, program: Path, threads: int) -> float:
        files = [self.path.with_name(f"case0.in{index}.bin") for index in range(len(self.inputs))]
        options = [f"--threads={threads}", f"--duration={ROUND_SECONDS * 1000:.0f}", "--json"]
        if self.path.suffix == ".onnx":
            options.append(f"--input-shapes={[list(values.shape) for values in self.inputs]}")
        report = subprocess.check_output([program, "bench", self.path, *options, "--input", *files])
        return float(json.loads(report)["seconds"])


def build_program() -> Path:
    """The program's own profile does not matter, since it builds each model with `--release`."""
    command = ["cargo", "build", "--package=nnbake-cli", "--message-format=json-render-diagnostics"]
    messages = map(json.loads, subprocess.check_output(command, cwd=ROOT).splitlines())
    return next(Path(message["executable"]) for message in messages if message.get("executable"))


def contest(model: Model, program: Path, threads: int, rounds: int) -> tuple[float, float]:
    """The best time of the peer and of nnbake. Taking turns gives both a busy machine's bad moments."""
    # A model that does next to nothing measures what a call from Python costs the peer.
    idle = Model.load(
        ROOT / "fixtures" / ("onnx/idle" if model.path.suffix == ".onnx" else "models/two_signatures")
    )
    turns = [
        (idle.time_peer(1), model.time_peer(threads), model.time_nnbake(program, threads))
        for _ in range(rounds)
    ]
    overhead, theirs, ours = map(min, zip(*turns, strict=True))
    return theirs - overhead, ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folders", nargs="+", type=Path, help="each is laid out like those of fixtures/models"
    )
    parser.add_argument("--aside", nargs="+", default=[], help="names of folders to keep out of the mean")
    parser.add_argument("--rounds", type=int, default=6, help="turns that each contender gets")
    parser.add_argument("--threads", type=int, default=1, help="for each contender")
    parser.add_argument("--program", type=Path, help="an `nnbake` that is built already")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md and its chart")
    options = parser.parse_args()
    models = [Model.load(folder) for folder in options.folders]
    program = options.program or build_program()

    for suffix, peer in PEERS.items():
        lines = [f"| Model | {peer}, µs | nnbake, µs | Speed-up |", "| --- | --: | --: | --: |"]
        ratios = {}
        for model in (model for model in models if model.path.suffix == suffix):
            name = model.path.parent.name
            try:
                theirs, ours = contest(model, program, options.threads, options.rounds)
            except (ValueError, RuntimeError) as error:
                print(f"{peer} cannot run {name}: {error}")
                continue
            if theirs >= SHORTEST_COMPARABLE:
                ratio = f"({theirs / ours:.2f})" if name in options.aside else f"{theirs / ours:.2f}"
                lines.append(f"| `{name}` | {theirs * 1e6:,.1f} | {ours * 1e6:,.1f} | {ratio} |")
                if name not in options.aside:
                    ratios[name] = theirs / ours
        if not ratios:
            continue
        mean, median = statistics.geometric_mean(ratios.values()), statistics.median(ratios.values())
        lines += [
            f"| Geometric mean of {len(ratios)} | | | **{mean:.2f}** |",
            f"| Median | | | {median:.2f} |",
        ]
        print(table := "\n".join(lines), end="\n\n")
        if options.write:
            page = ROOT / "docs/performance.md"
            old = rf"^{re.escape(lines[0])}\n(\|.*\n)*"
            page.write_text(re.sub(old, table + "\n", page.read_text(), count=1, flags=re.MULTILINE))
            page.with_name(f"speed_{suffix[1:]}.svg").write_text(chart(ratios, peer))


if __name__ == "__main__":
    main()
