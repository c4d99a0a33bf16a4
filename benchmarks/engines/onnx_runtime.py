"""ONNX Runtime, with its inputs and output bound to the shared buffers."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import starmap

import numpy as np
import onnx
import onnx.parser
import onnxruntime as ort

from benchmarks.engines.case import ELEMENTARY, Array, Case, Way

TITLE = "ONNX Runtime"
VERSIONS = {"onnxruntime": ort.__version__}

# Graphs in ONNX's text syntax, with ";" between nodes. It has no gradient kernels and does not fuse
# arithmetic, so a backward form is listed only where two passes make it.
_CLIP = ["out = Clip(x, low, high)"]
_ELEMENTARY = set(ELEMENTARY) - {"erfc", "logit"}
_GRAPHS = {
    "relu": ["out = Relu(x)"],
    "linear": ["t = Mul(x, alpha); out = Add(t, beta)"],
    "soft_relu": ["out = Softplus(x)"],
    "logistic": ["out = Sigmoid(x)"],
    "tanh": ["out = Tanh(x)"],
    "elu": ["out = Elu(x)"],
    "selu": ["out = Selu(x)"],
    "celu": ["out = Celu(x)"],
    "softsign": ["out = Softsign(x)"],
    "square": ["out = Mul(x, x)"],
    "sqrt": ["out = Sqrt(x)"],
    "abs": ["out = Abs(x)"],
    "exp": ["out = Exp(x)"],
    "log": ["out = Log(x)"],
    "mish": ["out = Mish(x)"],
    "gelu_tanh": ['out = Gelu<approximate="tanh">(x)', "out = com.microsoft.FastGelu(x)"],
    "gelu_erf": ["out = Gelu(x)", "out = com.microsoft.Gelu(x)"],
    "swish": ["out = com.microsoft.QuickGelu<alpha=1.0>(x)", "t = Sigmoid(x); out = Mul(x, t)"],
    "clip": _CLIP,
    "clip_v2": _CLIP,
    "pow": ["out = Pow(x, exponent)"],
    "round": ["out = Round(x)"],
    "hardsigmoid": ["out = HardSigmoid<alpha=0.16666667, beta=0.5>(x)"],
    "hardswish": ["out = HardSwish(x)"],
    **{name: [f"out = {name.title()}(x)"] for name in _ELEMENTARY},
    "linear_bwd": ["out = Mul(dy, alpha)"],
    "square_bwd": ["t = Add(x, x); out = Mul(dy, t)"],
    "abs_bwd": ["t = Sign(x); out = Mul(dy, t)"],
    "exp_bwd": ["t = Exp(x); out = Mul(dy, t)"],
    "log_bwd": ["out = Div(dy, x)"],
    "sqrt_bwd_use_dst": ["t = Add(x, x); out = Div(dy, t)"],
    "exp_bwd_use_dst": ["out = Mul(dy, x)"],
}
_WITHOUT_FLOAT64_KERNEL = {
    "soft_relu", "elu", "mish", "gelu_tanh", "gelu_erf", "hardsigmoid", "hardswish", "selu",
    "celu", "softsign", *(_ELEMENTARY - {"sin", "cos"}),
}  # fmt: skip
_TYPE_NAMES = {"float16": "float16", "float32": "float", "float64": "double"}


def session(
    graph: str, inputs: Mapping[str, Array], out: Array, **constants: float
) -> ort.InferenceSession:
    """Of a graph that gives `out`, on one thread."""

    def declared(name: str, array: Array) -> str:
        shape = str([*array.shape]) if array.ndim else ""
        return f"{_TYPE_NAMES.get(array.dtype.name, array.dtype.name)}{shape} {name}"

    model = onnx.parser.parse_model(f"""
        <ir_version: 11, opset_import: ["": 23, "com.microsoft": 1]>
        benchmark ({", ".join(starmap(declared, inputs.items()))}) => ({declared("out", out)})
        {{ {graph.replace(";", " ")} }}
    """)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.array(value, out.dtype), name)
        for name, value in constants.items()
    )
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3  # It would warn of each parameter that a graph leaves unused.
    return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def _bind(case: Case, graph: str) -> Way:
    inputs = dict(zip(("dy", "x") if case.is_backward else ("x",), case.operands, strict=True))
    model = session(graph, inputs, case.out, **case.parameters)
    binding = model.io_binding()
    for name, array in inputs.items():
        binding.bind_ortvalue_input(name, ort.OrtValue.ortvalue_from_numpy(array))
    binding.bind_ortvalue_output("out", ort.OrtValue.ortvalue_from_numpy(case.out))
    return Way(graph, partial(model.run_with_iobinding, binding))


def ways(case: Case) -> Iterator[Way]:
    if case.dtype not in _TYPE_NAMES:
        return
    graphs = _GRAPHS.get(case.name, [])
    if case.name == "celu" and case.dtype != "float32":
        return
    if case.dtype == "float64":
        if case.name in _WITHOUT_FLOAT64_KERNEL:
            return
        graphs = [graph for graph in graphs if "com.microsoft" not in graph]
    for graph in graphs:
        yield _bind(case, graph)
