"""A paragraph that an author can put in a paper."""

from sheaflens.report.section import percent, shown
from sheaflens.report.sections.audit.effects import metric_words, own_share
from sheaflens.results.details.audit import Features, LayerSearch, Setup
from sheaflens.results.result import Result

POSITIONS = {"end": "the last token", "all": "every token but attention sinks"}


def method(result: Result, setup: Setup) -> str:
    made, answer = result.provenance, result.answers["audit"]
    what = "a direction" if setup.rank == 1 else f"a subspace of rank {setup.rank}"
    source = (
        f"fitted by {setup.found_by} on {setup.n_fit} prompts"
        if setup.found_by
        else setup.direction
    )
    position = POSITIONS.get(setup.position, f"the position “{setup.position}”")
    sentences = [
        f"We tested {what} ({source}) at {setup.site} of {made['model']} "
        f"({made['quantization'] or made['dtype']}), on the task {result.settings['task']}."
    ]
    if search := result.detail("audit_search", LayerSearch):
        sentences.append(
            f"The site was chosen from {len(search.sites)} on {setup.n_choose} separate prompts."
        )
    if features := result.detail("audit_features", Features):
        sentences.append(f"It was the best of {features.total:,}, and each p allows for that.")
    if setup.edit == "interchange":
        value, whole = (
            "its value on the prompt's corrupt twin",
            "the gap between prompts and twins in the",
        )
    else:
        value, whole = "its mean on other prompts", "the"
    beaten = ", and ".join(map(str, answer.tests))
    sentences += [
        f"At {position} of {setup.n_test} test prompts, we replaced the activation's component in "
        f"it by {value}. That moved {shown(result[own_share(setup)], percent)} of {whole} "
        f"{metric_words(setup)}, and replacing the whole activation moved "
        f"{shown(result['audit.whole_site'], percent)}.",
        f"These are ratios of means, with 95% BCa bootstrap intervals over {setup.units}.",
        f"In rank tests on the same prompts, the effect exceeded {beaten}.",
        "The map from activations is linear, since a flexible one succeeds even on untrained "
        "models (Sutter et al., arXiv:2507.08802).",
        f"We used sheaflens {made['versions']['sheaflens']}, with seed {result.settings['seed']}.",
    ]
    if answer.outcome == "inconclusive":
        sentences.append(f"The test was inconclusive. {answer.because}")
    return " ".join(sentences)
