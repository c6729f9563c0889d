"""Tables 2, 9 and 10: fact retrieval."""

from collections.abc import Sequence

from sheaflens.report.section import percent
from sheaflens.report.sections.reproduce.columns import Columns, Exhibit, Question, Row
from sheaflens.report.sections.retrieval import LEVELS, SPACES

COMPARED = ("h0", "full", "h1", "pca", "random")
WITH_LEACE = ("h0", "full", "leace", "random", "pca", "leace_erased")


def _rows(step: str, level: str, place: str, spaces: Sequence[str]) -> dict[str, Row]:
    return {s: Row(SPACES[s], f"{step}.{s}.{level}", (place, s), percent) for s in spaces}


def _with_checks(step: str, level: str, place: str) -> dict[str, Row]:
    """Adds the paper's other possible fit, and word overlap."""
    label, name = "H⁰ fitted on the paraphrase pairs", f"{step}_pairs.h0.{level}"
    rows = _rows(step, level, place, (*COMPARED, "tfidf"))
    return rows | {"pairs": Row(label, name, (place, "h0"), percent)}


def table_2(columns: Columns) -> Exhibit:
    rows, sizes = _with_checks("retrieval_cca", "easy", "Table 2"), columns.sizes
    return Exhibit(
        "Table 2: fact retrieval, CCA maps",
        f"Each query is matched by cosine with the centroids of {sizes['tested_facts']} facts. The "
        "paper builds its sheaf on paraphrase pairs, but does not say what this test was fitted "
        f"on, nor whether facts were held out. We fit on {sizes['fitted_facts']} other facts, and "
        "the last row gives the other reading. Half of a fact's expressions form its centroid and "
        "the rest are queries. Where word overlap (TF-IDF) solves the task, a high score shows "
        "that a subspace keeps the entities, not that it holds meaning.",
        {LEVELS["easy"]: list(rows.values())},
        [
            Question(
                "Does H⁰ find more facts than a random subspace?",
                rows["h0"],
                rows["random"],
                "retrieval_cca.over_random",
            ),
            Question(
                "Does H⁰ find more facts than H¹?", rows["h0"], rows["h1"], "retrieval_cca.over_h1"
            ),
            Question(
                "Does it find more than shared words do?",
                rows["h0"],
                rows["tfidf"],
                "retrieval_cca.words",
            ),
        ],
    )


def table_9(columns: Columns) -> Exhibit:
    rows = {n: _with_checks("retrieval_pca", n, f"Table 9 {n}") for n in LEVELS}
    text = "Within a relation, does H⁰ beat the full space?"
    return Exhibit(
        "Table 9: fact retrieval, PCA maps",
        "The facts and the fit are those of Table 2. The hard task ranks only facts of the query's "
        "relation. That leaves fewer rivals, so it scores higher despite its name. The paper keeps "
        "relations with 10 facts or more; we keep every fact that has a rival.",
        {label: list(rows[level].values()) for level, label in LEVELS.items()},
        [Question(text, rows["hard"]["h0"], rows["hard"]["full"], "retrieval_pca.over_full")],
    )


def table_10(columns: Columns) -> Exhibit:
    rows = {n: _rows("retrieval_pca", n, f"Table 10 {n}", WITH_LEACE) for n in LEVELS}
    text = "Does H⁰ find more facts than LEACE's kept space?"
    return Exhibit(
        "Table 10: against LEACE",
        f"LEACE was fitted on {columns.step('retrieval_pca').settings['leace_label']}. Erasing a "
        "binary label removes one direction, so what it keeps is nearly the full space. The other "
        "rows are those of Table 9.",
        {label: list(rows[level].values()) for level, label in LEVELS.items()},
        [Question(text, rows["easy"]["h0"], rows["easy"]["leace"], "retrieval_pca.over_leace")],
    )
