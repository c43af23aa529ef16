"""Reads folders that are laid out like those of fixtures/models."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]


@dataclass
class Model:
    """A model's file, and the inputs of the first case that is recorded beside it."""

    path: Path
    input_files: list[Path]
    inputs: list[np.ndarray]

    @classmethod
    def load(cls, folder: Path) -> "Model":
        folder = folder.resolve()
        case = json.loads((folder / "case.json").read_text())
        files = [folder / f"case0.in{index}.bin" for index in range(len(case["inputs"]))]
        inputs = [
            np.fromfile(file, port["dtype"]).reshape(port["shape"])
            for file, port in zip(files, case["inputs"], strict=True)
        ]
        return cls(folder / case["model"], files, inputs)

    @property
    def name(self) -> str:
        return self.path.parent.name

    @property
    def is_onnx(self) -> bool:
        return self.path.suffix == ".onnx"

    @property
    def input_shapes(self) -> list[list[int]]:
        return [list(values.shape) for values in self.inputs]


def load_all(paths: list[Path]) -> list[Model]:
    """Leaves out what a pattern such as `FOLDER/*` finds beside the models."""
    models = []
    for path in paths:
        if not path.exists():
            sys.exit(f"{path} does not exist")
        if (path / "case.json").exists():
            models.append(Model.load(path))
        elif path.is_dir():
            print(f"{path} has no case.json, and is left out", file=sys.stderr)
    if not models:
        sys.exit("none of these is a model's folder")
    return models
