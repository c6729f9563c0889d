"""The runs whose results are frozen in sheaflens/formats/v1/studies, as 0.2.0 stored them.

Each takes the tiny Llama and a scratch folder. The map, the effect and the counts are named, so
that a change of default does not change the run.
"""

import json
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

import sheaflens as sl
from sheaflens.circuits import read_circuit, read_task
from sheaflens.studies.reproduce import plan

FOLDER = Path(__file__).parent / "sheaflens" / "formats" / "v1" / "studies"
SETTINGS = sl.Settings(k=16, restriction="pca")
CIRCUIT = """
edges = ["early -> late"]
[roles]
early = { heads = ["0.1", "1.2"], position = "S" }
late = { heads = ["2.0", "3.3"], mlps = [3], copies = true }
"""
# Equal sizes share their compiled kernels.
TEXTS = ("texts", "displacement_texts", "coordinate_texts", "profile_texts")
PROMPTS = ("prompts", "sweep_prompts", "repetition_prompts")
SMALL = replace(
    plan.QUICK,
    **dict.fromkeys((*TEXTS, *PROMPTS), 6),
    **dict.fromkeys(("controls", "profile_controls", "profile_layers", "new_tokens"), 2),
    **dict.fromkeys(("fit", "fitted_facts", "tested_facts", "grid_points", "points"), 20),
    pairs=40,
    kernel_pairs=6,
)
QUICK = {"quick": True, "seed": 1, "restriction": "pca", "effect": "kl"}


def pairs():
    return sl.read_pairs()[:60]


def analyze(model, scratch):
    return sl.analyze(
        model, pairs(), SETTINGS, n_texts=12, n_controls=4, effect="kl", prompts=["Hello"]
    )


def influence(model, scratch):
    return sl.influence_study(model, pairs(), SETTINGS, effect="kl", texts=12, n_controls=4)


def profile(model, scratch):
    sizes = {"layers": [1, 3], "texts": 12, "n_controls": 4}
    return sl.influence_study(model, pairs(), SETTINGS, target="h1", effect="kl", **sizes)


def retrieve(model, scratch):
    return sl.retrieve(model, sl.read_facts()[:50], SETTINGS)


def steer(model, scratch):
    plan = (SETTINGS, sl.Comparison(alpha=0.3), sl.Decoding(4))
    return sl.steering_study(model, None, *plan, pairs=pairs(), n_prompts=20)


def lens(model, scratch):
    rows = [
        {
            "prompt": "{} [[S:{}]] {}".format(*text.split(" ", 2)),
            "label": ("one", "two")[i % 2],
            "answer": "the",
            "wrong": "a",
            "condition": "xy"[i // 20],
        }
        for i, text in enumerate(sorted({text for text, _ in sl.read_pairs()})[:40])
    ]
    (scratch / "prompts.json").write_text(json.dumps(rows))
    words = json.dumps(["the", "a", "to", "in", "of"])
    (scratch / "task.toml").write_text(f'prompts = "prompts.json"\nsymmetry = {words}')
    (scratch / "circuit.toml").write_text(CIRCUIT)
    claim = read_circuit(scratch / "circuit.toml"), read_task(scratch / "task.toml")
    return sl.lens(model, *claim, compare=model, n_random=19, probes=2, edge_rank=2)


def topology(model, scratch):
    return sl.topology(model, pairs(), layers=[1, 3], points=20, percentiles=[20, 40], draws=39)


def sweep(model, scratch):
    (scratch / "pairs.json").write_text(json.dumps(pairs()))
    measures = ["spectrum", "cross_validation", "stability"]
    grid = {"layers": [1, 2], "restrictions": ["pca", "whitened"], "k": 16, "measures": measures}
    return sl.sweep(sl.SweepConfig(model.name, scratch / "pairs.json", **grid), scratch / "sweep")


def reproduce(model, scratch):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "QUICK", SMALL)
        return sl.reproduce(model, scratch / "reproduce", sl.Reproduction(**QUICK))


RUNS = (analyze, influence, profile, retrieve, steer, lens, topology, sweep, reproduce)


# Figures that were changed on purpose, as "RUN FIGURE FIELD" patterns, each with its reason.
CHANGED = {
    "re* *retrieval*.*.???? low": "rounding no longer breaks the ties of a bootstrap",
    "re* *retrieval*.*.???? high": "rounding no longer breaks the ties of a bootstrap",
    **{
        f"reproduce *.{step}* {end}": "the same, since resamples of six texts often tie"
        for step in ("influence", "displacement", "profile", "steering", "strengths", "repetition")
        for end in ("low", "high")
    },
    **{f"steer *.repetition {end}": "the same, since most are zero" for end in ("low", "high")},
    "re* *retrieval*.leace_erased.* value": "in one dimension, cosines tie",
    "steer *.repetition low": "rounding no longer breaks the ties of a bootstrap",
    "steer *.repetition high": "rounding no longer breaks the ties of a bootstrap",
}


def numbers(result):
    """Each value and each end of an interval, by "FIGURE FIELD", after a sweep's cell."""
    cell = ("layer", "restriction")
    return {
        " ".join([*(str(row[n]) for n in cell if n in row), row["figure"], field]): row[field]
        for row in result.to_table().to_pylist()
        for field in ("value", "low", "high")
        if row[field] is not None
    }


def tolerance(key):
    """C10 samples tokens, and another CPU's rounding can flip one. That moves 0.2.0's own ends of
    this interval by 1.6%."""
    return 5e-2 if key.startswith("c10.r2 ") else 5e-3


def assert_same_figures(result, name):
    now, then = numbers(result), numbers(sl.load(FOLDER / name))
    kept = [key for key in then if not any(fnmatchcase(f"{name} {key}", p) for p in CHANGED)]
    assert len(kept) > len(then) / 4
    moved = {
        key: (then[key], now.get(key, "missing"))
        for key in kept
        if now.get(key, "missing") != pytest.approx(then[key], rel=tolerance(key), abs=1e-4)
    }
    assert not moved, "\n".join(f"{name} {key}: {a} is now {b}" for key, (a, b) in moved.items())
