"""Tells the kind of a model from the operators in its file."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any


class Kind(Enum):
    """Peers have tuned kernels for the first three. A lead on the last says less."""

    CONVOLUTIONAL = "Float, convolutional"
    TRANSFORMER = "Float, transformers"
    BYTES = "8-bit"
    OTHER = "Other"


# Each set has the names of both formats.
PRODUCTS = {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL", "Conv", "Gemm", "MatMul"}
SOFTMAXES = {"SOFTMAX", "Softmax"}
RECURRENT = {
    *("LSTM", "RNN", "GRU", "SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM", "UNIDIRECTIONAL_SEQUENCE_RNN"),
    *("WHILE", "Loop", "Scan", "READ_VARIABLE"),
}
ONNX_BYTES = {"QuantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul", "MatMulInteger"}


@dataclass
class Operator:
    name: str
    inputs: list[str]
    outputs: list[str]


@dataclass
class Network:
    """What matters of a file. Its operators are in the order in which they run."""

    operators: list[Operator]
    # The types in which its layers multiply: "float", "8-bit", or "mixed" for all other pairs.
    arithmetic: set[str]

    @classmethod
    def read(cls, path: Path) -> "Network":
        return read_onnx(path) if path.suffix == ".onnx" else read_tflite(path)

    def is_float(self) -> bool:
        return self.arithmetic <= {"float"}

    def has_attention(self) -> bool:
        """Whether the result of a softmax reaches a product."""
        behind_softmax: set[str] = set()
        for operator in self.operators:
            is_behind = not behind_softmax.isdisjoint(operator.inputs)
            if operator.name == "Attention" or (is_behind and operator.name in PRODUCTS):
                return True
            if is_behind or operator.name in SOFTMAXES:
                behind_softmax.update(operator.outputs)
        return False

    def kind(self) -> Kind:
        if "mixed" in self.arithmetic or any(operator.name in RECURRENT for operator in self.operators):
            return Kind.OTHER
        if "8-bit" in self.arithmetic:
            return Kind.BYTES
        return Kind.TRANSFORMER if self.has_attention() else Kind.CONVOLUTIONAL


def onnx_operators(graph: Any) -> Iterator[Operator]:
    """Those of its branches and loops too."""
    for node in graph.node:
        for attribute in node.attribute:
            yield from onnx_operators(attribute.g)
        yield Operator(node.op_type, list(node.input), [name for name in node.output if name])


def read_onnx(path: Path) -> Network:
    import onnx

    operators = list(onnx_operators(onnx.load(path, load_external_data=False).graph))
    names = {operator.name for operator in operators}
    if "MatMulNBits" in names:
        return Network(operators, {"mixed"})
    return Network(operators, {"8-bit" if names & ONNX_BYTES else "float"})


def read_tflite(path: Path) -> Network:
    from ai_edge_litert import schema_py_generated as schema

    model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    names = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
    floats, bytes_ = {schema.TensorType.FLOAT32}, {schema.TensorType.INT8, schema.TensorType.UINT8}
    network = Network([], set())
    for number, graph in enumerate(model.subgraphs):
        for operator in graph.operators or []:
            code = model.operatorCodes[operator.opcodeIndex]
            name = names[max(code.builtinCode, code.deprecatedBuiltinCode)]
            inputs, outputs = (
                [f"{number}.{tensor}" for tensor in tensors] if tensors is not None else []
                for tensors in (operator.inputs, operator.outputs)
            )
            network.operators.append(Operator(name, inputs, outputs))
            if name in PRODUCTS:
                types = {graph.tensors[tensor].type for tensor in operator.inputs[:2]}
                network.arithmetic.add(
                    "float" if types <= floats else "8-bit" if types <= bytes_ else "mixed"
                )
    return network
