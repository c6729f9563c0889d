"""Whether H⁰ holds facts: retrieval of held-out facts in H⁰ and in its baselines."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from frontend_torch import Model
from sheaflens.data import Fact
from sheaflens.measures.assembly import assemble
from sheaflens.measures.fact_fits import chooses_map, fact_differences, study_facts
from sheaflens.measures.facts import split_facts
from sheaflens.measures.pairs import read_split
from sheaflens.measures.splits import Pair, split_pairs
from sheaflens.results.part import Part
from sheaflens.results.result import Result
from sheaflens.running.activations import capture
from sheaflens.settings import Settings


def retrieve(
    model: Model,
    facts: Sequence[Fact] | None = None,
    settings: Settings | None = None,
    *,
    pairs: Sequence[Pair] | None = None,
) -> Result:
    """Fit H⁰ on 70% of the facts, and retrieve the other 30% from their expressions.

    Args:
        model: What `load_model` returns.
        facts: From `read_facts`. Default: the built-in sample.
        settings: Unless they name a map, the default protocol takes the map and k that retrieve
            best on validation facts, which are a part of the 70%. The paper's protocol uses PCA.
        pairs: Fit on these paraphrases, in place of the 70%.

    Returns:
        A Result with the figures `retrieval.SPACE.easy` and `.hard`, and the answers `retrieval`
        (against scrambled pairs) and `retrieval.words` (against word overlap).

    Example:
        >>> retrieve(model, read_facts("counterfact"))["retrieval.h0.hard"].value
    """
    settings = settings or Settings()
    layer = model.layer(settings.layer)
    known = split_facts(facts, settings, model, has_pairs=pairs is not None)
    parts, vectors = [Part(settings=asdict(settings) | {"layer": layer}), known.part()], None
    if pairs is None:
        settings.dimensions(fact_differences(known, settings), model.width)
    else:
        tested = known.test.texts
        split = split_pairs(
            model, pairs, settings, contrastive=chooses_map(settings), reserved=tested
        )
        parts.append(split.part())
        split = replace(split, held_out=[])
        vectors = read_split(model, split, [layer], settings, held_out=True)[layer]
    (x,), origin = capture(model, [known.texts], [layer], settings.protocol, settings.pooling)[
        layer
    ]
    found = study_facts(x, known, settings, origin if vectors is None else vectors.origin, vectors)
    return assemble("retrieve", model, *parts, found)
