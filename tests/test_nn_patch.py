"""A patched language model does what the stock one does. The models are tiny and random."""

import copy
import inspect
import pickle
import sys
import tomllib
from collections import Counter
from pathlib import Path

import pytest

import actkern as act

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from actkern import nn  # noqa: E402
from actkern.nn import language_models  # noqa: E402

SIZES = {"vocab_size": 53, "hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
TOKENS = torch.randint(3, 53, (2, 7), generator=torch.Generator().manual_seed(0))
LABELS = TOKENS.where(TOKENS % 5 != 0, -100)
DEVICES = ["cpu", *[pytest.param("cuda", marks=pytest.mark.cuda)] * torch.cuda.is_available()]


def stock_model(family="Llama", **settings):
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(**SIZES, initializer_range=0.2, **settings)
    model = getattr(transformers, f"{family}ForCausalLM")(config)
    for name, parameter in model.named_parameters():
        if "norm" in name or "bias" in name:
            torch.nn.init.uniform_(parameter, 0.5, 1.5)
    return model


def pair(family="Llama", **settings):
    patched = stock_model(family, **settings)
    assert not nn.patch(patched).left
    return patched, stock_model(family, **settings)


def step(model, loss_of=lambda output: output.loss, **keywords):
    device = next(model.parameters()).device
    loss = loss_of(model(input_ids=TOKENS.to(device), labels=LABELS.to(device), **keywords))
    loss.backward()
    return [loss, *(parameter.grad for parameter in model.parameters())]


def assert_close(ours, theirs, tolerance=2e-5):
    """Each tensor's error is taken against its largest element."""
    for one, other in zip(ours, theirs, strict=True):
        scale = 0 if other is None else float(other.detach().abs().max())
        torch.testing.assert_close(one, other, rtol=0, atol=tolerance * scale)


def assert_same_step(patched, stock, tolerance=2e-5, **keywords):
    assert_close(step(patched, **keywords), step(stock, **keywords), tolerance)


@pytest.fixture
def products(monkeypatch):
    """Grows by one each time that the whole logits are computed."""
    calls, linear = [], torch.nn.functional.linear

    def counted(x, matrix, *bias):
        if x.shape[:-1] == TOKENS.shape and len(matrix) == SIZES["vocab_size"]:
            calls.append(x)
        return linear(x, matrix, *bias)

    monkeypatch.setattr(torch.nn.functional, "linear", counted)
    return calls


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", language_models.FAMILIES)
def test_each_family_gives_the_stock_loss_and_gradients(family, device):
    settings = {"tie_word_embeddings": family == "Qwen2"}
    settings |= {"sliding_window": 3} if family == "Mistral" else {}
    patched, stock = (stock_model(family, **settings).to(device) for _ in range(2))
    source, kind = sys.modules[type(stock).__module__], type(stock)
    before = dict(vars(source)), dict(vars(kind))
    counts = {"ForCausalLM": 1, "Attention": 2, "MLP": 2, "RMSNorm": 9 if family == "Qwen3" else 5}
    lines = {f"swapped {count} {family}{part}" for part, count in counts.items()}
    assert {*str(nn.patch(patched)).splitlines()} == lines
    assert before == (dict(vars(source)), dict(vars(kind))) and type(stock) is kind
    assert patched.state_dict().keys() == stock.state_dict().keys()
    names = [[*inspect.signature(model.forward).parameters] for model in (patched, stock)]
    assert names[0] == names[1]
    mask = (torch.arange(7) < torch.tensor([[7], [5]])).to(device)
    positions = torch.arange(14, device=device).view(2, 7)
    assert_same_step(patched, stock, attention_mask=mask, position_ids=positions)


def test_every_part_calls_actkern(monkeypatch):
    patched, called = pair()[0], []
    for name in ("rms_norm", "rotary", "swiglu", "linear_cross_entropy"):
        op = getattr(act, name)
        monkeypatch.setattr(
            act, name, lambda *a, op=op, name=name, **k: called.append(name) or op(*a, **k)
        )
    patched(TOKENS, labels=LABELS)
    layer = ["rms_norm", "rotary", "rotary", "rms_norm", "swiglu"]
    assert called == [*layer, *layer, "rms_norm", "linear_cross_entropy"]


@pytest.mark.parametrize(
    "keywords",
    [
        {"num_items_in_batch": 31},
        {"num_items_in_batch": torch.tensor(31)},
        {"shift_labels": TOKENS.flip(1), "ignore_index": int(TOKENS[0, 0])},
        {"shift_labels": TOKENS[:, :3].clone(), "logits_to_keep": 3},
        {"return_dict": False, "loss_of": lambda output: output[0] + output[1].square().mean()},
        {"loss_of": lambda output: output.loss * 3 + output.logits.logsumexp(-1).mean()},
        {"loss_of": lambda output: act.cross_entropy(output["logits"], TOKENS)},
        {"loss_of": lambda output: output.logits.div_(2).sin().sum()},
        {"output_hidden_states": True, "loss_of": lambda output: output.hidden_states[1].sum()},
    ],
    ids=" ".join,
)
def test_the_arguments_and_the_output_keep_their_meaning(keywords):
    assert_same_step(*pair(), **keywords)


def test_the_logits_are_computed_only_if_read_and_are_those_of_the_call(products):
    patched, stock = pair()
    output = patched(TOKENS, labels=LABELS)
    output[0].backward()
    for parameter in patched.parameters():
        parameter.data -= parameter.grad
    assert [*output][:2] == ["loss", "logits"] and output[1].shape == (2, 7, 53)
    assert not products
    assert output[1].tolist() == output.logits.tolist()
    assert type(output.logits) is torch.Tensor and len(products) == 1
    assert_close([output.logits], [stock(TOKENS).logits])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_evaluation(mode):
    with mode():
        ours, theirs = (model(TOKENS, labels=LABELS, use_cache=False) for model in pair())
    assert_close(pickle.loads(pickle.dumps(ours)).values(), theirs.values())
    assert_close([ours.loss, ours.logits], [theirs.loss, theirs.logits])
    assert not ours.logits.requires_grad


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("weights", [torch.float32, torch.bfloat16], ids=["autocast", "bfloat16"])
def test_16_bits(weights, device):
    def total(output):
        return output.loss + output.logits.float().mean()

    patched, stock = (model.to(device, weights) for model in pair("Qwen3"))
    with torch.autocast(device, torch.bfloat16, enabled=weights == torch.float32):
        outputs = [model(TOKENS.to(device), labels=LABELS.to(device)) for model in (patched, stock)]
    for output in outputs:
        total(output).backward()
    ours, theirs = (
        [output.loss, output.logits, *(parameter.grad for parameter in model.parameters())]
        for output, model in zip(outputs, (patched, stock), strict=True)
    )
    assert_close(ours, theirs, 0.08)


@pytest.mark.filterwarnings("ignore:`gradient_checkpointing_enable` is deprecated")
@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing(use_reentrant):
    patched, stock = pair(use_cache=False)
    patched.gradient_checkpointing_enable({"use_reentrant": use_reentrant})
    assert_same_step(patched, stock)


@pytest.mark.parametrize(
    "name", ["lm_head", "mlp.down_proj", "mlp.act_fn", "self_attn.k_proj", "input_layernorm"]
)
def test_hooks_still_run(name):
    models = pair()
    for model in models:
        module = model.get_submodule(name if name == "lm_head" else f"model.layers.0.{name}")
        module.register_forward_hook(lambda _module, _inputs, y: y.mul_(1.5))
    assert_same_step(*models)


@pytest.mark.parametrize("is_patched_first", [False, True])
@pytest.mark.parametrize("targets", [["q_proj", "up_proj"], ["down_proj", "lm_head"]], ids=" ".join)
def test_lora(targets, is_patched_first):
    peft = pytest.importorskip("peft")

    def adapted(model):
        torch.manual_seed(1)
        settings = {"target_modules": targets, "init_lora_weights": False}
        return peft.get_peft_model(model, peft.LoraConfig(r=2, task_type="CAUSAL_LM", **settings))

    patched = adapted(pair()[0] if is_patched_first else stock_model())
    assert len(nn.patch(patched).swapped) == (0 if is_patched_first else 10)
    assert_same_step(patched, adapted(stock_model()))


@pytest.fixture
def process_group(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    yield
    torch.distributed.destroy_process_group()


@pytest.mark.skipif(sys.platform != "linux", reason="it names Linux's loopback interface")
@pytest.mark.parametrize(
    "option", ["gradient_as_bucket_view", "find_unused_parameters", "static_graph"]
)
def test_ddp(process_group, option, products):
    models = [
        torch.nn.parallel.DistributedDataParallel(model, **{option: True}) for model in pair()
    ]
    assert_same_step(*models, use_cache=False)
    products.clear()
    ours = step(models[0], use_cache=False)
    assert not products
    assert_close(ours, step(models[1], use_cache=False))
    assert_same_step(*models, use_cache=False, loss_of=lambda output: output.logits.sin().sum())


def test_the_trainer_accumulates_in_mixed_precision_without_logits(tmp_path, products):
    pytest.importorskip("accelerate")
    settings = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "bf16": True}
    settings |= {"optim": "sgd", "learning_rate": 0.1, "max_steps": 1, "save_strategy": "no"}
    rows = [{"input_ids": x, "labels": y} for x, y in zip(TOKENS, LABELS, strict=True)]
    rows += [{"input_ids": x, "labels": x} for x in TOKENS]
    outcomes = []
    for model, expected_products in zip(pair(), (0, 2), strict=True):
        before = model.lm_head.weight.detach().clone()
        arguments = transformers.TrainingArguments(tmp_path, use_cpu=True, **settings)
        loss = transformers.Trainer(model, arguments, train_dataset=rows).train().training_loss
        outcomes.append([torch.tensor(loss), model.lm_head.weight - before])
        assert len(products) == expected_products
    assert_close(*outcomes, 0.05)


def test_generate():
    settings = {"max_new_tokens": 5, "do_sample": False, "attention_mask": torch.ones_like(TOKENS)}
    ours, theirs = (model.eval().generate(TOKENS, **settings) for model in pair())
    assert ours.tolist() == theirs.tolist()


def test_what_is_saved_opens_as_a_stock_model(tmp_path):
    patched, stock = pair()
    patched.save_pretrained(tmp_path / "patched")
    stock.save_pretrained(tmp_path / "stock")
    for file in (tmp_path / "stock").iterdir():
        assert (tmp_path / "patched" / file.name).read_bytes() == file.read_bytes()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_patched_and_has_its_own_weights(duplicate):
    patched, stock = pair()
    twin = duplicate(patched)
    assert [*map(type, twin.modules())] == [*map(type, patched.modules())]
    assert_same_step(twin, stock)
    assert all(parameter.grad is None for parameter in patched.parameters())


def test_the_attention_can_still_be_chosen():
    patched, stock = pair()
    for model in (patched, stock):
        model.set_attn_implementation("eager")
    assert_same_step(
        patched, stock, output_attentions=True, loss_of=lambda y: y.attentions[1].std()
    )


def test_compile():
    patched, stock = pair(use_cache=False)
    assert_same_step(torch.compile(patched, fullgraph=True, backend="aot_eager"), stock)


def test_what_is_cheap_to_compute_again_is_not_kept():
    hidden = pair()[0].model(TOKENS).last_hidden_state
    nodes, sizes = {hidden.grad_fn}, {}
    while nodes:
        node = nodes.pop()
        nodes |= {earlier for earlier, _ in node.next_functions if earlier is not None}
        saved = [getattr(node, name) for name in dir(node) if name.startswith("_saved")]
        for x in filter(torch.is_tensor, [*saved, *getattr(node, "saved_tensors", ())]):
            sizes[x.data_ptr()] = x.numel() / TOKENS.numel()
    counts = Counter(sizes.values())
    # A layer keeps each norm's input, the queries and the attention's result; the gate and `up`.
    assert counts[SIZES["hidden_size"]] == 2 * 4 + 1
    assert counts[SIZES["intermediate_size"]] == 2 * 2


def test_a_checkpoint_of_the_mlp_alone():
    gradients = []
    for model in pair():
        layer, x = model.model.layers[0], model.model.embed_tokens(TOKENS)
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
            x = layer.post_attention_layernorm(x)
            y = torch.utils.checkpoint.checkpoint(layer.mlp, x, use_reentrant=False)
        y.square().sum().backward()
        gradients.append([parameter.grad for parameter in model.parameters()])
    assert_close(*gradients)


def test_a_norms_result_that_is_changed_is_not_computed_again():
    gradients = []
    for model in pair():
        layer, x = model.model.layers[0], model.model.embed_tokens(TOKENS)
        layer.mlp(layer.post_attention_layernorm(x).add_(1)).square().sum().backward()
        gradients.append([parameter.grad for parameter in model.parameters()])
    assert_close(*gradients)


def test_what_is_not_recognised_is_left_and_reported(monkeypatch):
    def altered():
        model = stock_model(hidden_act="gelu_new")
        model.loss_function = lambda logits, **_: logits.mean()
        norm = model.model.norm
        norm.__class__ = type("Doubled", (type(norm),), {"forward": lambda self, x: 2 * x})
        return model

    source = sys.modules[type(stock_model()).__module__]
    monkeypatch.setattr(source, "rotate_half", lambda x: x.flip(-1))
    patched = altered()
    assert str(nn.patch(patched)).splitlines() == [
        "swapped 4 LlamaRMSNorm",
        "left 1 LlamaForCausalLM: its loss has been replaced",
        "left 2 LlamaAttention: its rotary embedding is not the stock one",
        "left 2 LlamaMLP: its activation is not SiLU",
        "left 1 Doubled: it is a subclass of LlamaRMSNorm",
    ]
    assert_same_step(patched, altered())


def test_a_loss_that_is_replaced_later_is_used():
    models = pair()
    for model in models:
        model.loss_function = lambda logits, **_: logits.square().mean()
    assert_same_step(*models)


def test_only_the_versions_in_the_extra_are_patched(monkeypatch):
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    oldest, (major, minor) = language_models.OLDEST, language_models.NEWEST
    bounds = f"transformers>={oldest[0]}.{oldest[1]},<{major}.{minor + 1}"
    assert bounds in project["optional-dependencies"]["transformers"]
    model = stock_model()
    monkeypatch.setattr(language_models.transformers, "__version__", f"{major}.{minor + 1}.0")
    report = nn.patch(model)
    assert not report.swapped and "not tested with Transformers" in report.left["model.norm"]
