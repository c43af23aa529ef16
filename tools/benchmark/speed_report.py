"""Writes the times of nnbake and its peers as Markdown tables."""

import platform
import re
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from model_kinds import Kind


@dataclass
class Result:
    """One model's fastest runs, in seconds."""

    name: str
    kind: Kind
    ours: float
    # By the name of each peer that ran it.
    theirs: dict[str, float]

    @property
    def speed_up(self) -> float:
        return min(self.theirs.values()) / self.ours


def by_kind(results: list[Result]) -> dict[Kind, list[Result]]:
    """The kinds that have models, each from its greatest speed-up to its least."""
    ranked = sorted(results, key=lambda result: -result.speed_up)
    groups = {kind: [result for result in ranked if result.kind == kind] for kind in Kind}
    return {kind: group for kind, group in groups.items() if group}


def summary_table(results: list[Result]) -> str:
    lines = ["| Kind | Models | Median speed-up | Worst | Worst model |", "| --- | --: | --: | --: | --- |"]
    for kind, group in by_kind(results).items():
        median = statistics.median(result.speed_up for result in group)
        worst = group[-1]
        lines.append(
            f"| {kind.value} | {len(group)} | {median:.2f} | {worst.speed_up:.2f} | `{worst.name}` |"
        )
    return "\n".join(lines)


def microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.{1 if seconds < 1e-4 else 0}f}"


def model_table(results: list[Result]) -> str:
    """It has a column for each peer. Where several ran a model, the fastest is bold."""
    peers = sorted({peer for result in results for peer in result.theirs})
    rows = [
        ["Kind", "Model", *(f"{name}, µs" for name in [*peers, "nnbake"]), "Speed-up"],
        ["---", "---", *["--:"] * (len(peers) + 2)],
    ]
    for kind, group in by_kind(results).items():
        for result in group:
            cells = {peer: microseconds(seconds) for peer, seconds in result.theirs.items()}
            if len(cells) > 1:
                fastest = min(result.theirs, key=result.theirs.__getitem__)
                cells[fastest] = f"**{cells[fastest]}**"
            label = kind.value if result is group[0] else ""
            times = [*(cells.get(peer, "") for peer in peers), microseconds(result.ours)]
            rows.append([label, f"`{result.name}`", *times, f"{result.speed_up:.2f}"])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def describe_cpu() -> str:
    """Its name and, on Linux, its numbers and extensions, since a virtual machine may give a vague name."""
    if sys.platform == "darwin":
        return subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
    file = Path("/proc/cpuinfo")
    lines = file.read_text() if file.exists() else ""
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", lines, flags=re.MULTILINE))
    name = fields.get("model name") or platform.processor() or platform.machine()
    flags = (fields.get("flags") or fields.get("Features", "")).split()
    labels = {
        "avx2": "AVX2",
        "avx_vnni": "AVX-VNNI",
        "avx512f": "AVX-512",
        "avx512_vnni": "AVX-512 VNNI",
        "amx_int8": "AMX",
        "asimddp": "dotprod",
        "i8mm": "i8mm",
    }
    details = [f"{key} {fields[key]}" for key in ("cpu family", "model") if key in fields]
    details += [label for flag, label in labels.items() if flag in flags]
    return f"{name} ({', '.join(details).removeprefix('cpu ')})" if details else name
