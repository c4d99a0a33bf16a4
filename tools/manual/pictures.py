"""The manual's pictures."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from actkern.ops.activations import OPS
from reference.inputs import parameter_sets
from tools.manual.results import BACKWARD, ENGINES, FORWARD, INSTRUCTION_SETS, ROOT, load

COLOURS = ("#d62728", "#7f7f7f", "#ff9f1c", "#1f77b4", "#2ca02c", "#9467bd", "#17becf")
plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "actkern", "font.size": 9})


def save(figure: Figure, name: str) -> None:
    figure.savefig(ROOT / f"docs/images/{name}.svg", metadata={"Date": None, "Creator": None})


def draw_activations() -> None:
    names, x = sorted(name for name in OPS if "_bwd" not in name), np.linspace(-4, 4, 401)
    figure = plt.figure(figsize=(9, 1.7 * -(-len(names) // 5)), layout="constrained")
    for number, name in enumerate(names, 1):
        parameters = parameter_sets(name)[0] or ({"low": -1, "high": 2} if "clip" in name else {})
        axes = figure.add_subplot(-(-len(names) // 5), 5, number)
        axes.plot(x, OPS[name](x, **parameters), color=COLOURS[0], label="value")
        if slope := OPS.get(f"{name}_bwd"):
            axes.plot(x, slope(1.0, x, **parameters), "--", color=COLOURS[3], label="slope")
        given = ", ".join(f"{value:g}" for value in parameters.values())
        axes.set(title=f"{name}(x, {given})" if given else name, xlim=(-4, 4), ylim=(-2, 3))
        axes.set(xticks=[-3, 0, 3], yticks=[-1, 0, 1, 2])
        axes.grid(alpha=0.3)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="lower right")
    save(figure, "activations")


def draw_speed_against_error() -> None:
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.9), sharey=True, layout="constrained")
    for axes, (instructions, title) in zip(panels, INSTRUCTION_SETS.items(), strict=True):
        ops = load(instructions, "float32")["ops"]
        for engine, colour in zip(ENGINES, COLOURS, strict=True):
            points = [
                (score["ns_per_element"] / ours["ns_per_element"], score["max_ulp_error"], name)
                for name in (*FORWARD, *BACKWARD)
                for ours, score in [map(ops[name]["engines"].get, ("actkern", engine))]
                if score
            ]
            times, errors, _ = zip(*points, strict=True) if points else ((), (), ())
            axes.scatter(times, errors, 16, colour, label=engine, alpha=0.85, linewidths=0)
            for time, error, name in points:
                if time < 0.95:
                    axes.annotate(
                        name, (time, error), (0, 5), textcoords="offset points", ha="center"
                    )
        axes.axvline(1, color=COLOURS[0], linewidth=0.6)
        axes.set(xscale="log", yscale="log", xlim=(0.5, 130), title=f"float32, {title}")
        axes.set_xticks([1, 2, 5, 10, 20, 50, 100], ["1×", "2×", "5×", "10×", "20×", "50×", "100×"])
        axes.set_xlabel("time, relative to actkern's on the same op")
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("largest error in the sample (ULP)")
    panels[0].legend(loc="upper right")
    size = load("avx2", "float32")["size"]
    figure.suptitle(f"Eleven transcendental ops and their gradients; {size:,} elements, one thread")
    save(figure, "speed_against_error")


def draw_gpu_bandwidth() -> None:
    """Plots the bytes that a call must move over its time, for the ops that have many lengths."""
    run = load("h100", "calls")
    copy_rate = run["bytes copied in a µs"] / 1e6  # TB/s
    titles = {
        "softmax bf16": "softmax",
        "rms_norm train bf16": "rms_norm, both passes",
        "cross_entropy train bf16": "cross_entropy, both passes",
    }
    engines = {"actkern": "actkern", "eager": "eager PyTorch", "compiled": "torch.compile"}
    figure, panels = plt.subplots(1, 3, figsize=(9, 3.2), sharey=True, layout="constrained")
    for axes, (prefix, title) in zip(panels, titles.items(), strict=True):
        names = [name for name in run["cases"] if name.startswith(prefix)]
        lengths, cases = [int(name.split()[-1]) for name in names], map(run["cases"].get, names)
        rates = [[copy_rate * case["copy"] / case[e]["gpu"] for e in engines] for case in cases]
        axes.set_prop_cycle(color=[COLOURS[0], *COLOURS[2:4]])
        axes.plot(lengths, rates, "o-", markersize=4, label=[*engines.values()])
        axes.axhline(copy_rate, color=COLOURS[1], linestyle="--", label="a copy")
        axes.set(xscale="log", ylim=(0, 3.3), title=title, xlabel="row length")
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("bandwidth (TB/s)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.suptitle(f"{run['device']}, bfloat16, at commit {run['commit']}")
    save(figure, "gpu_bandwidth")
