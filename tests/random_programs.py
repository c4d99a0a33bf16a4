"""Draws functions with views, writes, masks, guards and library steps, and arguments for them.

In a statement, M, V and S stand for a new matrix, vector and scalar, and m, v and s for any that is
there already. All the m of one statement are drawn anew, but x is the same matrix throughout it.
"""

import re
from textwrap import indent

import numpy as np

# PyTorch reads these as NumPy does, with its own module for xp.
ARITHMETIC = (
    *("M = m + m", "M = m * xp.tanh(m)", "M = xp.sin(m) - v", "M = m * xp.cos(s)", "V = v * k - v"),
    *(
        "V = xp.sin(m).mean(axis=0)",
        "S = xp.cos(m).mean()",
        "S = xp.sin(s * s + k)",
        "M = m * TABLE",
    ),
    *(
        "M = xp.where(m > 0.31, m, v)",
        "M = v[:, None] * xp.cos(v)",
        "M = m - m.mean(axis=1)[:, None]",
    ),
)
VIEWS = (
    *("M = m.T", "M = m[:]", "M = m", "V = m[1]", "V = m[:, -1]", "S = m[0, 1] * 1", "V, *_ = m"),
    *("M = m.reshape(-1).reshape(n, n)", "V = m.ravel()[:n]", "M = m[None][0]", "V = m.diagonal()"),
    *(
        "M = m[..., None].swapaxes(0, 1)[..., 0]",
        "S = (m[1:] * m[:-1]).mean()",
        "M = xp.asarray(m)",
    ),
)
STEPS = (
    *(
        "M = xp.tanh(m @ m / n)",
        "V = m @ xp.sin(v) / n",
        "S = xp.tanh(v @ v)",
        "M = m[i]",
        "V = v[i]",
    ),
    *("V = m[i, i]", "M = xp.stack([v * 0.5, v] + [v] * (n - 2))", "M = xp.roll(m, 1, 0)"),
    *(
        "M = xp.concatenate([m[1:] * 0.5, m[:1]])",
        "M = xp.tril(m)",
        "M = xp.zeros((n, n), dtype=float)",
    ),
    *("M = special.gammaln(2 + xp.sin(m))", "M = xp.zeros_like(m)", "M = xp.cumsum(m, 0) / n"),
)
MASKS = (
    *("S = xp.sin(m[m > 0.31]).sum() / n", "x[x > 0.31] = k", "x[x < 0.31] *= 0.5"),
    *("c = m > 0.31; m[c] = xp.sin(m[c]) + m[c]", "c = v > 0.31; m[c] = m[c] * v"),
    "c = m > 0.31; picked = m[c]; m[0] = 0.5; m[c] = picked * 0.5",
    "c = m > 0.31; picked = m[c]; c[0] = False; S = picked.sum() / n",
)
WRITES = (
    *(
        "x += xp.sin(m)",
        "x *= 0.5",
        "x -= v * 0.5",
        "x[...] = xp.cos(m)",
        "x[0] = v",
        "x[:, 1] = s",
    ),
    *("x[1:] = m[:-1] * 0.5", "x[1:] += xp.sin(m[:-1])", "x[0, 1] = s", "v[:] = xp.sin(v) * k"),
    *("x[:] = m", "x[:, 0] -= 0.25", "for j in range(1, 3): x[j] = x[j - 1] * 0.5 + v"),
)
GUARDS = (
    *("M = m * 0.5 if s > 0.31 else m", "if xp.any(v > 1.31): x *= 0.5", "M = m * int(s > 0.31)"),
    *("if (m > 99999).any(): raise ValueError", "V = v + len(v[v > 0.31]) / n", "M = m + float(s)"),
    "M = m * (0.5 if k > 0.5 else 0.25)",
)
SHARED = (ARITHMETIC, ARITHMETIC, VIEWS, STEPS, MASKS, WRITES, GUARDS)
OF_NUMPY = (
    *(
        "M = m[::-1]",
        "V = v[::-1]",
        "M = np.sort(m, axis=0)",
        "x.sort()",
        "x[i] = m",
        "M = m.copy()",
    ),
    *("np.add(m, v, out=x)", "np.sin(m, out=x, where=m > 0.31)", "np.copyto(x, m)", "x += m"),
    *("np.add.at(v, i, 0.5)", "x.fill(0.5)", "V = np.interp(v, TABLE[0].cumsum(), v)", "S = v[0]"),
    *("M = np.array(m)", "x[::-1] = x * 0.5", "np.fill_diagonal(x, s)", "TABLE[0] = abs(v) + 1"),
    *("M = x.astype(float, copy=False)", "M = act.gelu(m)", "act.tanh(m, out=x)", "x[None] *= 0.5"),
    *("M = m * HOLDER.array", "HOLDER.array[1] = v", "M = np.broadcast_to(v, (n, n)) + 0"),
    *("x[x[:, 0] > 0.31, 1] = 0.5", "V = v[None]; {last} *= 0.5; {last} = {last}[0]", "s += 0.5"),
)
# How b and u are made of a, or of the larger array that holds it.
ALIASES = ("b, u", "b, u", "a, u", "a.T, u", "b, a[1]", "room[1:], u", "a[::-1], b[:, 0]")


def source_of(draw, kinds, count):
    """The function takes the matrices a and b, a vector u, a float k and integers i."""
    names = {"m": ["a", "b"], "v": ["u"], "s": ["s0"]}
    lines = ["n = len(u)", "s0 = u.mean()"]
    for number in range(1, count + 1):
        target, made = draw.choice(names["m"][-4:]), []

        def name(match, number=number, target=target, made=made):
            letter = match[0]
            if letter.isupper():
                made.append(letter.lower())
                return f"{letter.lower()}{number}"
            return target if letter == "x" else draw.choice(names[letter][-4:])

        line = re.sub(r"\b[MVSmvsx]\b", name, draw.choice(draw.choice(kinds)))
        lines.append(line.replace("{last}", f"v{number}"))
        for letter in made:
            names[letter].append(f"{letter}{number}")
    results = names["m"][-1], draw.choice(names["m"]), names["v"][-1], names["s"][-1]
    body = "\n".join([*lines, f"return {', '.join(results)}"])
    return f"def formula(a, b, u, k, i):\n{indent(body, '    ')}"


def arguments_of(seed, size, aliases="b, u"):
    rng = np.random.default_rng(seed)
    room, b = rng.normal(size=(size + 1, size)), rng.normal(size=(size, size))
    a, u = room[:-1], rng.normal(size=size)
    b, u = eval(aliases, {"room": room, "a": a, "b": b, "u": u})
    return a, b, u, rng.uniform(0.1, 0.9), rng.integers(0, size, size)
