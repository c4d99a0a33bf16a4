"""`torch.export` keeps ops and formulas as plain data, which another process can run."""

import json
from pathlib import Path

import pytest

import actkern as act
from tests.harness import run_python
from tests.optional import torch
from tests.torch_calls import assert_identical, compiling, gradients, tensor

pytestmark = compiling
STORED = Path(__file__).parent / "stored" / "exported-1.json"


def make_model():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.gain = torch.nn.Parameter(tensor(4)), 3.0
            formula = act.fuse(lambda x, k: (act.tanh(x) * self.gain + k, x.sum(axis=-1)))
            self.step = lambda x, k: formula(x, k)  # for Dynamo 2.11, as the manual says

        def forward(self, x):
            rows = x.shape[0]
            y = act.softmax(act.rms_norm(x, self.weight), scale=1 / rows)
            y, total = self.step(act.tril(y, rows - 4), rows)
            return act.prelu(y - 5, [0.1, 0.2, 0.3, 0.4]), total

    return Model()


def exported(model, strict=False):
    sizes = ({0: torch.export.Dim("rows")},)
    return torch.export.export(model, (tensor(3, 4),), dynamic_shapes=sizes, strict=strict)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_computes_and_differentiates(strict):
    model = make_model()
    program = exported(model, strict)
    module, decomposed = program.module(), program.run_decompositions().module()
    compiled = torch.compile(program.module(), backend="aot_eager", fullgraph=True)
    for rows in (1, 4, 7):
        x = tensor(rows, 4, grad=True)
        for form in (module, decomposed, compiled):
            assert_identical(form(x), model(x))
        assert_identical(gradients(module(x), [x]), gradients(model(x), [x]))
    with pytest.raises(RuntimeError, match="no autograd formula"):
        gradients(decomposed(x), [x])


def test_a_saved_program_opens_in_another_process(tmp_path):
    model, paths = make_model(), [str(tmp_path / name) for name in ("loose.pt2", "strict.pt2")]
    for strict, path in zip((False, True), paths, strict=True):
        torch.export.save(exported(model, strict), path)
    code = f"""
        import torch, actkern.nn
        for path in {paths}:
            print(torch.export.load(path).module()(torch.ones(6, 4))[0].tolist())
    """
    assert run_python(code).splitlines() == [str(model(torch.ones(6, 4))[0].tolist())] * 2


def test_the_calls_that_version_1_stored():
    """The file has the text of each call in `make_model`."""
    pytest.importorskip("actkern.nn")

    def call(text, *tensors, integers=()):
        return torch.ops.actkern.call(tensors, integers, json.dumps(text))

    norm, softmax, tril, formula, prelu = json.loads(STORED.read_text())
    x, weight, functional = tensor(3, 4) - 0.5, tensor(4), torch.nn.functional
    close = torch.testing.assert_close
    close(call(norm, x, weight), [functional.rms_norm(x, (4,), weight, 1e-6)])
    close(call(softmax, x, torch.tensor(0.3)), [(0.3 * x).softmax(-1)])
    close(call(tril, x, integers=[-1]), [x.tril(-1)])
    close(call(formula, x, integers=[5]), [3 * x.tanh() + 5, x.sum(-1)])
    close(call(prelu, x), [functional.prelu(x, torch.tensor([0.1, 0.2, 0.3, 0.4]))])
    with pytest.raises(ValueError, match="later release"):
        call(norm | {"version": 1000}, x, weight)
