#!/usr/bin/env python3
"""Times float models beside LiteRT's WebGPU accelerator, on one adapter and at one precision.

Needs numpy and ai-edge-litert. docs/performance.md describes the method.
"""

import argparse
import json
import statistics
import subprocess
from pathlib import Path

from litert_peer import Peer

ROOT = Path(__file__).resolve().parents[2]
ROUND_SECONDS = 0.3


def build_timer() -> str:
    command = ["cargo", "build", "--package=nnbake-gpu-tests", "--example=time_gpu", "--release"]
    log = subprocess.check_output([*command, "--message-format=json-render-diagnostics"], cwd=ROOT)
    messages = map(json.loads, log.splitlines())
    return next(str(message["executable"]) for message in messages if message.get("executable"))


def contest(timer: str, model: Path, precision: str, rounds: int) -> tuple[str, float, float]:
    """The adapter, and the best time of the peer and of nnbake. They take turns."""
    files = sorted(model.parent.glob("case0.in*.bin"), key=lambda file: (len(file.name), file.name))
    peer = Peer(model, precision, b"".join(file.read_bytes() for file in files))
    command = [timer, str(model), precision, *map(str, files)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as ours:
        assert ours.stdin and ours.stdout
        adapter, times = ours.stdout.readline().strip(), []
        for _ in range(rounds):
            print(ROUND_SECONDS, file=ours.stdin, flush=True)
            times.append((float(ours.stdout.readline()), peer.fastest_run(ROUND_SECONDS)))
    return adapter, min(theirs for _, theirs in times), min(own for own, _ in times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="each has model.tflite and case0.inN.bin")
    parser.add_argument("--rounds", type=int, default=10, help="turns that each contender gets")
    parser.add_argument("--program", help="the example `time_gpu`, if it is built already")
    options = parser.parse_args()
    timer = options.program or build_timer()

    print("| Model | Precision | LiteRT, ms | nnbake, ms | Speed-up |\n| --- | --- | --: | --: | --: |")
    means = []
    for precision in ["f32", "f16"]:
        ratios = []
        for folder in options.folders:
            adapter, theirs, ours = contest(timer, folder / "model.tflite", precision, options.rounds)
            ratios.append(theirs / ours)
            times = f"{theirs * 1e3:.3f} | {ours * 1e3:.3f} | {ratios[-1]:.2f}"
            print(f"| `{folder.name}` | {precision} | {times} |", flush=True)
        means.append(f"{statistics.geometric_mean(ratios):.2f} in {precision}")
    print(f"\nGeometric means on {adapter}: {', '.join(means)}")


if __name__ == "__main__":
    main()
