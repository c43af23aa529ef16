#!/usr/bin/env python3
"""Makes a folder whose `check` checks and times models on any x86-64 Linux with a Vulkan driver.

Run this on x86-64 Linux, with cargo and micromamba. docs/gpu.md describes the folder.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
TARGET = "x86_64-unknown-linux-gnu"
LIMIT_BYTES = 50_000_000

# A static program cannot load a driver, so it links to the oldest glibc that Rust supports.
PACKAGES = ["sysroot_linux-64=2.17", "libvulkan-loader=1.4"]


def install_packages() -> Path:
    prefix = ROOT / "target/gpu-check/packages"
    if not (prefix / "lib/libvulkan.so.1").exists():
        command = ["micromamba", "create", "--quiet", "-y", "-p", str(prefix), "-c", "conda-forge"]
        subprocess.run([*command, *PACKAGES], check=True)
    return prefix


def copy_model(model: Path, models: Path) -> Path:
    """Gives the copy. A `model.*` is named after its folder, and brings the inputs that lie there."""
    has_own_folder = model.stem == "model"
    folder = models / (model.parent.name if has_own_folder else model.stem)
    if folder.exists():
        sys.exit(f"error: two models are called {folder.name}")
    folder.mkdir(parents=True)
    if has_own_folder:
        for file in model.parent.glob("case0.in*.bin"):
            shutil.copyfile(file, folder / file.name)
    return shutil.copyfile(model, folder / f"model{model.suffix}")


def build_program(models: list[Path], sysroot: Path) -> Path:
    # The compiler's own folders come before its sysroot, unless these are named.
    libraries = sysroot / "usr/lib64"
    link_arguments = [f"--sysroot={sysroot}", f"-B{libraries}", f"-L{libraries}"]
    # This libgcc_s needs a newer glibc, but the other machine brings its own.
    link_arguments.append("-Wl,--allow-shlib-undefined")
    command = ["cargo", "rustc", "--locked", "--release", "--package=nnbake-gpu-check", "--bin=gpu-check"]
    command += [f"--target={TARGET}", "--message-format=json-render-diagnostics", "--", "-Cstrip=symbols"]
    command += [f"-Clink-arg={argument}" for argument in link_arguments]
    # Empty flags keep out a setting such as `target-cpu=native`.
    variables = {"NNBAKE_CHECK_MODELS": os.pathsep.join(map(str, models)), "CARGO_ENCODED_RUSTFLAGS": ""}
    log = subprocess.check_output(command, cwd=ROOT, env=os.environ | variables)
    messages = map(json.loads, log.splitlines())
    return next(Path(message["executable"]) for message in messages if message.get("executable"))


def fill(folder: Path, models: list[Path]) -> None:
    copies = [copy_model(model, folder / "models") for model in models]
    packages = install_packages()
    program = build_program(copies, packages / "x86_64-conda-linux-gnu/sysroot")
    for file in [program, HERE / "check", ROOT / "tools/benchmark/litert_peer.py"]:
        shutil.copy(file, folder)
    (folder / "lib").mkdir()
    # The loader has the same licence.
    for file in [packages / "lib/libvulkan.so.1", ROOT / "LICENSE-APACHE"]:
        shutil.copy(file, folder / "lib")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder to make")
    parser.add_argument("models", nargs="+", type=Path, help=".tflite, .onnx or .nnb files")
    options = parser.parse_args()
    folder = options.folder.absolute()
    if folder.exists():
        sys.exit(f"error: {folder} exists")

    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        # A failure leaves no half-made folder.
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draft = Path(scratch) / "draft"
            fill(draft, [model.absolute() for model in options.models])
            size = sum(file.stat().st_size for file in draft.rglob("*") if file.is_file())
            if size >= LIMIT_BYTES:
                sys.exit(f"error: the folder would take {size / 1e6:.1f} MB of 50; give it fewer models")
            draft.rename(folder)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
    print(f"{folder} takes {size / 1e6:.1f} MB. Copy it to the machine, and run its `check`.")


if __name__ == "__main__":
    main()
