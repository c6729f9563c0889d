"""Score continuations, compare methods with the random push, and diagnose fragility."""

from collections.abc import Mapping, Sequence

import jax
import numpy as np
from jaxtyping import Bool, PRNGKeyArray

import core_jax
from frontend_torch import Continuation
from sheaflens.measures.findings import Findings
from sheaflens.measures.text_scores import contains, repetition
from sheaflens.objects.comparison import Variant

SIGNIFICANCE = 0.05
COLLAPSE = 0.5  # of the facts that the unsteered model keeps
FEWEST_KNOWN = 6  # losing fewer, even all of them, is never significant

Hits = Mapping[str, Bool[np.ndarray, " prompts"]]


def score_variants(
    findings: Findings,
    variants: Sequence[Variant],
    rows: Mapping[str, Sequence[Continuation]],
    answers: Sequence[str],
    seed: int,
) -> None:
    """Score every row, and compare each variant with the random push of its strength."""
    kept = score_continuations(findings, rows, answers, jax.random.key(seed))
    directed = [variant for variant in variants if variant.method != "random"]
    rivals = {
        v.name: "random" + v.name.removeprefix(v.method) * (v.part == "sweep") for v in directed
    }
    compare_with_random(findings, kept, rivals)
    findings.details["steering"] = {
        "variants": [variant._asdict() for variant in variants],
        "fragility": diagnose(findings, kept, [v.name for v in directed if v.part == "main"]),
    }


def score_continuations(
    findings: Findings,
    rows: Mapping[str, Sequence[Continuation]],
    answers: Sequence[str],
    key: PRNGKeyArray,
) -> Hits:
    """Add each variant's scores, and return which facts it kept. "none" is the baseline."""
    used = list({token for row in rows.values() for c in row for token in c.tokens})
    # Decoding after another token keeps the leading space that some tokenizers drop.
    tokenizer = findings.model.tokenizer
    lead = tokenizer.encode("a", add_special_tokens=False)
    decoded = tokenizer.batch_decode([[*lead, token] for token in used])
    start = len(tokenizer.decode(lead))
    pieces = {token: text[start:] for token, text in zip(used, decoded, strict=True)}
    kept = {
        name: np.array([contains(c.text, answer) for c, answer in zip(row, answers, strict=True)])
        for name, row in rows.items()
    }
    table = np.array(
        [
            [(c.style, repetition([pieces[t] for t in c.tokens]), c.log_likelihood) for c in row]
            for row in rows.values()
        ],
        np.float32,
    ).swapaxes(0, 1)
    table[..., 0] -= table[:, [list(rows).index("none")], 0]
    means = jax.device_get(core_jax.bootstrap_mean(table, key=key))
    for i, (name, row) in enumerate(rows.items()):
        prefix, known = f"steering.{name}", kept[name][kept["none"]]
        changed = [c.text != plain.text for c, plain in zip(row, rows["none"], strict=True)]
        likelihood = means[i, 2]
        bounds = np.exp(-np.array([likelihood.estimate, likelihood.high, likelihood.low]))
        findings.add(f"{prefix}.facts_kept", core_jax.proportion(kept[name]))
        findings.add(f"{prefix}.known_kept", core_jax.proportion(known) if len(known) else None)
        findings.add(f"{prefix}.text_changed", core_jax.proportion(np.array(changed)))
        findings.add(f"{prefix}.style_gained", means[i, 0], null=0)
        findings.add(f"{prefix}.repetition", means[i, 1])
        findings.add(f"{prefix}.perplexity", core_jax.Interval(*bounds))
    return kept


def compare_with_random(findings: Findings, kept: Hits, rivals: Mapping[str, str]) -> None:
    """McNemar's test, Holm-corrected over every comparison of the run, and Cohen's h."""
    corrected = core_jax.holm([core_jax.mcnemar(kept[a], kept[b]) for a, b in rivals.items()])
    for (name, rival), p in zip(rivals.items(), corrected, strict=True):
        effect = core_jax.cohens_h(kept[name].mean(), kept[rival].mean())
        findings.add(f"steering.{name}.mcnemar_p", p)
        findings.add(f"steering.{name}.cohens_h", effect, null=0)


def diagnose(findings: Findings, kept: Hits, directed: Sequence[str]) -> dict[str, object]:
    """To collapse the model is to keep under half as many facts, and significantly fewer."""
    baseline = kept["none"]

    def collapses(name: str) -> bool:
        fewer = kept[name].sum() < COLLAPSE * baseline.sum()
        return bool(fewer and core_jax.mcnemar(kept[name], baseline) < SIGNIFICANCE)

    def beats_random(name: str) -> bool:
        p = findings.summary[f"steering.{name}.mcnemar_p"].value
        return bool(kept[name].sum() > kept["random"].sum() and p is not None and p < SIGNIFICANCE)

    collapsed = [name for name in ("random", *directed) if collapses(name)]
    spared = [name for name in directed if name not in collapsed and beats_random(name)]
    if baseline.sum() < FEWEST_KNOWN:
        verdict = "undecided"
    elif "random" not in collapsed:
        verdict = "robust"
    else:
        verdict = "fragile" if spared else "collapsed"
    known = int(baseline.sum())
    return {"verdict": verdict, "known": known, "collapsed": collapsed, "spared": spared}
