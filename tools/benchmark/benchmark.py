#!/usr/bin/env python3
"""Times models beside the fastest of XNNPACK or ONNX Runtime and, for floats, OpenVINO.

docs/performance.md describes the method, and `--write` replaces its tables and chart.
"""

import argparse
import json
import subprocess
import sys
import textwrap
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from cpu_peers import ONNX_RUNTIME, OPENVINO, XNNPACK, Peer, Run, peers_of
from model_folder import ROOT, Model, load_all
from model_kinds import Network
from speed_chart import chart
from speed_report import Result, describe_cpu, microseconds, model_table, summary_table

ROUND_SECONDS = 0.1
ROUNDS = 5
# Each round imports the model anew, which takes a large one seconds. So its rounds stop after this long.
MODEL_SECONDS = 2
# A peer's idle threads spin for less than this, and would take a core from the next contender.
SETTLING_SECONDS = 0.1
# Below this, most of the peer's time is Python's, and the ratio would flatter nnbake.
SHORTEST_COMPARABLE = 5e-6

PAGE = ROOT / "docs/performance.md"
CHART = "speed.svg"
START, END = "<!-- benchmark.py writes from here -->\n", "<!-- to here -->\n"


def fastest_run(run: Run, seconds: float) -> float:
    end, fastest = time.perf_counter() + seconds, float("inf")
    while (start := time.perf_counter()) < end:
        run()
        fastest = min(fastest, time.perf_counter() - start)
    return fastest


@cache
def call_overhead(peer: Peer) -> float:
    """What a call from Python costs a peer: its time for a model that does next to nothing."""
    idle = Model.load(ROOT / "fixtures" / ("models/two_signatures" if peer == XNNPACK else "onnx/idle"))
    return fastest_run(peer.load(idle, 1), 3 * ROUND_SECONDS)


def time_nnbake(model: Model, program: Path, threads: int) -> float:
    options = [f"--threads={threads}", f"--duration={ROUND_SECONDS * 1000:.0f}", "--json"]
    if model.is_onnx:
        options.append(f"--input-shapes={model.input_shapes}")
    report = subprocess.check_output([program, "bench", model.path, *options, "--input", *model.input_files])
    return float(json.loads(report)["seconds"])


def build_program() -> Path:
    """The program's own profile does not matter, since it builds each model with `--release`."""
    command = ["cargo", "build", "--package=nnbake-cli", "--message-format=json-render-diagnostics"]
    messages = map(json.loads, subprocess.check_output(command, cwd=ROOT).splitlines())
    return next(Path(message["executable"]) for message in messages if message.get("executable"))


def load_peers(model: Model, network: Network, threads: int) -> dict[Peer, Run]:
    """Those that can run the model, each after its first run."""
    runs = {}
    for peer in peers_of(model, is_float=network.is_float()):
        try:
            run = peer.load(model, threads)
            run()
        # ONNX Runtime's errors have no narrower class in common.
        except Exception as error:
            if isinstance(error, ImportError):
                raise
            reason = textwrap.shorten(str(error), 200)
            print(f"{peer.name} cannot run {model.name}: {reason}", file=sys.stderr)
        else:
            runs[peer] = run
    return runs


def count_rounds(wanted: int | None) -> Iterator[int]:
    """The clock starts after the first round, which builds the model."""
    yield 0
    end = time.perf_counter() + MODEL_SECONDS
    for number in range(1, wanted or ROUNDS):
        if not wanted and time.perf_counter() > end:
            return
        yield number


def contest(model: Model, program: Path, threads: int, rounds: int | None) -> Result | None:
    """Taking turns gives all contenders a busy machine's bad moments. It is `None` if no peer can run."""
    network = Network.read(model.path)
    runs = load_peers(model, network, threads)
    if not runs:
        return None
    result = Result(model.name, network.kind(), float("inf"), {peer.name: float("inf") for peer in runs})
    for _ in count_rounds(rounds):
        for peer, run in runs.items():
            seconds = fastest_run(run, ROUND_SECONDS) - call_overhead(peer)
            result.theirs[peer.name] = min(result.theirs[peer.name], seconds)
            if threads > 1:
                time.sleep(SETTLING_SECONDS)
        result.ours = min(result.ours, time_nnbake(model, program, threads))
    return result


def conditions(results: list[Result], threads: int) -> str:
    """Names the CPU, and the peers that ran."""
    names = {name for result in results for name in result.theirs}
    peers = [
        f"{peer.name} (`{peer.package}` {peer.version()})"
        for peer in (XNNPACK, ONNX_RUNTIME, OPENVINO)
        if peer.name in names
    ]
    text = f"CPU: {describe_cpu()}. Threads: {threads}. Peers: {', '.join(peers)}."
    return text if OPENVINO.version() else f"{text} OpenVINO is not installed."


def left_out(reasons: dict[str, list[str]]) -> str:
    sentences = [
        f"{reason}: {', '.join(f'`{name}`' for name in names)}." for reason, names in reasons.items() if names
    ]
    return " ".join(sentences)


def write_section(parts: list[str]) -> None:
    before, _, rest = PAGE.read_text(encoding="utf-8").partition(START)
    _, end, after = rest.partition(END)
    if not end:
        sys.exit(f"{PAGE} lacks the lines {START!r} and {END!r}")
    section = "".join(f"\n{part}\n" for part in parts if part)
    PAGE.write_text(f"{before}{START}{section}\n{END}{after}", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folders", nargs="+", type=Path, help="each is laid out like those of fixtures/models"
    )
    parser.add_argument(
        "--rounds",
        type=int,
        help=f"turns for each contender; by default {ROUNDS}, or fewer for a large model",
    )
    parser.add_argument("--threads", type=int, default=1, help="for each contender")
    parser.add_argument("--program", type=Path, help="an `nnbake` that is built already")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md and its chart")
    options = parser.parse_args()
    if options.threads < 1 or (options.rounds is not None and options.rounds < 1):
        parser.error("--rounds and --threads are at least 1")
    models = load_all(options.folders)
    program = options.program or build_program()

    results, without_peer, too_short = [], [], []
    for model in models:
        result = contest(model, program, options.threads, options.rounds)
        if result is None:
            without_peer.append(model.name)
        elif min(result.theirs.values()) < SHORTEST_COMPARABLE:
            too_short.append(model.name)
        else:
            results.append(result)
            print(f"{model.name}: {microseconds(result.ours)} µs, {result.speed_up:.2f}", file=sys.stderr)
    notes = left_out({"No peer can run": without_peer, "Too short to compare": too_short})
    if not results:
        sys.exit(notes)

    summary = [conditions(results, options.threads), summary_table(results)]
    details = [model_table(results), notes]
    print(*summary, *details, sep="\n\n")
    if options.write:
        write_section([*summary, f"![The speed-up over the fastest peer for each model]({CHART})", *details])
        PAGE.with_name(CHART).write_text(chart(results), encoding="utf-8")


if __name__ == "__main__":
    main()
