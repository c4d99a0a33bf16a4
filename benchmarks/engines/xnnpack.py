"""XNNPACK, which LiteRT hands a model of one op. It has float32 values, and no gradients."""

from collections.abc import Iterator
from importlib import metadata
from typing import Any

import flatbuffers
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from benchmarks.engines.case import Case, Way

TITLE = "XNNPACK"
VERSIONS = {"litert": metadata.version("ai-edge-litert")}

_OPERATORS = {
    **{name: name.upper() for name in ("abs", "cos", "elu", "exp", "log", "logistic", "relu")},
    **{name: name.upper() for name in ("round", "sin", "sqrt", "square", "tanh")},
    "gelu_erf": "GELU",
    "gelu_tanh": "GELU",
    "hardswish": "HARD_SWISH",
    "swish": "LOGISTIC",
}


def _record(table: str, **fields: Any) -> Any:
    record = getattr(schema, f"{table}T")()
    for name, value in fields.items():
        setattr(record, name, value)
    return record


def _model(case: Case) -> bytes:
    """Tensor 0 is the input, and each operator writes the next."""
    names, steps = [_OPERATORS[case.name]], [_record("Operator", inputs=[0], outputs=[1])]
    if case.name == "swish":
        names.append("MUL")
        steps.append(_record("Operator", opcodeIndex=1, inputs=[0, 1], outputs=[2]))
        steps[1].builtinOptionsType = schema.BuiltinOptions.MulOptions
        steps[1].builtinOptions = _record("MulOptions")
    if names == ["GELU"]:
        steps[0].builtinOptionsType = schema.BuiltinOptions.GeluOptions
        steps[0].builtinOptions = _record("GeluOptions", approximate=case.name == "gelu_tanh")
    tensors = [_record("Tensor", shape=[case.out.size]) for _ in range(len(steps) + 1)]
    graph = _record("SubGraph", tensors=tensors, inputs=[0], outputs=[len(steps)], operators=steps)
    codes = [
        _record("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127))
        for code in (getattr(schema.BuiltinOperator, name) for name in names)
    ]
    model = _record("Model", version=3, subgraphs=[graph], operatorCodes=codes)
    model.buffers, builder = [_record("Buffer")], flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def ways(case: Case) -> Iterator[Way]:
    if case.dtype == "float32" and case.name in _OPERATORS:
        interpreter = Interpreter(model_content=_model(case), num_threads=1)
        interpreter.allocate_tensors()
        interpreter.set_tensor(0, case.operands[0])
        result = interpreter.get_output_details()[0]["index"]
        yield Way("LiteRT", interpreter.invoke, read=lambda: interpreter.get_tensor(result))
