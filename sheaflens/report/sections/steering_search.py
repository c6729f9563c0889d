"""A search for a layer and a strength: the test of its choice, then how the choice was made."""

from collections.abc import Iterator
from typing import Any

from sheaflens.report.drawing import GREY, PALETTE, percent_scale
from sheaflens.report.section import Plot, Section, Table, number, percent
from sheaflens.report.sections.steering_table import figure, table
from sheaflens.results.details.steering import Point, SearchedPoints, TraitScores
from sheaflens.results.result import Result


def search_sections(result: Result, found: SearchedPoints) -> Iterator[Section]:
    if found.chosen is not None and (judged := result.detail("trait", TraitScores)):
        yield _test(result, found.points[found.chosen], judged)
    yield _ladder(result, found)
    if any(layer.preference is not None for layer in found.screened):
        yield _screen(found)


def _test(result: Result, point: Point, judged: TraitScores) -> Section:
    names = [name for name in judged.scores if name != "none"]

    def outcome(name: str) -> str:
        gain, wrong, kept = (
            figure(result, name, score).value
            for score in ("trait_gained", "wrong_way", "known_kept")
        )
        facts = "" if kept is None else f", and keeps {percent(kept)} of the known facts"
        return f"gains {number(gain)}, moves {percent(wrong)} of the prompts the wrong way{facts}."

    finding = f"At {point.place} with α = {number(point.alpha)}, the vector {outcome('chosen')}"
    method = (
        f"On {result.settings['prompts']:,} prompts, and on facts, that played no part in the "
        f"choice. Trait gained is the rise over the unsteered model in a score that does not use "
        f"the vector: {judged.scorer}. The row pushes gives the mean, least and most of the random "
        "pushes of equal KL."
    )
    kept, least = figure(result, "chosen", "known_kept").value, result.settings["search"]["keep"]
    if kept is not None and kept < least:
        finding += f" That is below the {percent(least)} that it was chosen to keep."
    if "asked" in names:
        finding += f" Asking in the prompt instead {outcome('asked')}"
        method += f" The instruction was: {result.settings['ask']}"
    names += ["pushes"] * ("steering.pushes.trait_gained" in result.summary)
    scores = ("trait_gained", "trait_gained.p", "wrong_way", "known_kept")
    return Section("The chosen vector", finding, method, tables=[table(result, names, scores)])


def _ladder(result: Result, found: SearchedPoints) -> Section:
    budget = result.settings["search"]
    chosen = None if found.chosen is None else found.points[found.chosen]
    places = list(dict.fromkeys(point.place for point in found.points))
    points = sorted(found.points, key=lambda point: (places.index(point.place), abs(point.alpha)))
    tried = [point for point in points if point.gain is not None]
    with_facts = any(point.known_kept is not None for point in tried)

    def draw(canvas: Any) -> None:
        panels = canvas.subplots(1, 1 + with_facts, sharey=True, squeeze=False)[0]
        for axes, facts in zip(panels, (False, True), strict=False):

            def damage(point: Point, facts: bool = facts) -> float:
                return 1 - (point.known_kept or 0) if facts else point.kl

            for i, place in enumerate(places):
                line = [(0.0, 0.0), *((damage(p), p.gain) for p in tried if p.place == place)]
                style = {"color": PALETTE[i % len(PALETTE)], "label": None if facts else place}
                axes.plot(*zip(*line, strict=True), "o-", markersize=4, **style)
            if chosen:
                ring = {"markersize": 12, "fillstyle": "none", "label": None if facts else "chosen"}
                axes.plot(damage(chosen), chosen.gain, "o", color="black", **ring)
            axes.axvline(1 - budget["keep"] if facts else budget["kl"], color=GREY, linestyle="--")
            axes.set_xlabel(f"{'known facts lost' if facts else 'KL'} (dashed: the budget)")
            if facts:
                percent_scale(axes.xaxis)
        panels[0].set_ylabel("trait gained")
        canvas.legend(loc="outside right upper")

    limits = f"a KL of at most {budget['kl']:g}"
    limits += f" and at least {percent(budget['keep'])} of the known facts kept" * with_facts
    rows = [
        [
            *(point.place, number(point.alpha), number(point.kl), number(point.gain)),
            percent(point.known_kept),
            "chosen" if point is chosen else "within" if point.within else "over",
        ]
        for point in points
    ]
    return Section(
        "Trait gained against damage",
        f"Of {len(points)} points, {sum(p.within for p in points)} have {limits}.",
        "Each line follows one layer as α grows. These are the prompts and facts that the choice "
        "was made on, so the chosen point looks better here than it is. KL is how far steering "
        "moves the next token, on average over the unsteered model's replies.",
        [Plot(draw, "Trait gained against damage, for each layer and strength", 3.4, "search")],
        [Table(["", "α", "KL", "trait gained", "known facts kept", "budget"], rows)],
    )


def _screen(found: SearchedPoints) -> Section:
    rows = [
        [one.place, number(one.alpha), number(one.preference), "yes" if one.kept else "no"]
        for one in found.screened
    ]
    kept = ", ".join(one.place for one in found.screened if one.kept)
    return Section(
        "The screen of layers",
        f"Of {len(rows)} layers, these went on to be tried: {kept}.",
        "The screen generates nothing. Each layer's vector is brought to a quarter of the KL "
        "budget. Its preference is how much it raises the log-probability of a token of the "
        "target texts, less that of the source texts.",
        tables=[Table(["", "α", "preference", "tried"], rows)],
        in_terminal=False,
    )
