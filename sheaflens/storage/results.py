"""A Result, or one Part of one, as strict JSON."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from sheaflens.errors import InputError
from sheaflens.outputs import check_version
from sheaflens.results.answer import Answer
from sheaflens.results.figure import Figure
from sheaflens.results.part import Part
from sheaflens.results.plain import plain
from sheaflens.results.result import Result
from sheaflens.storage.fields import ANSWER, FIGURE, FORMAT_VERSION, NULL_TEST, stored
from sheaflens.storage.migrations import migrated

# What reading raises when a file is cut short, or holds something else.
DAMAGE = (ValueError, AttributeError, KeyError, TypeError, RecursionError, msgspec.MsgspecError)


def result_json(result: Result) -> str:
    fields = {
        "format_version": FORMAT_VERSION,
        "study": result.study,
        "answers": _stored_answers(result.answers),
        "summary": _stored_figures(result.summary),
        "settings": result.settings,
        "provenance": result.provenance,
        "details": result.details,
        "notes": result.notes,
    }
    return json.dumps(plain(fields), ensure_ascii=False, allow_nan=False, indent=1)


def read_result(path: Path) -> Result:
    try:
        fields = json.loads(path.read_bytes())
        check_version(path, fields["format_version"], FORMAT_VERSION)
        fields = migrated(fields)
        return Result(
            study=msgspec.convert(fields["study"], str),
            settings=dict(fields["settings"]),
            provenance=dict(fields["provenance"]),
            summary=_figures(fields["summary"]),
            details=dict(fields["details"]),
            notes=tuple(fields["notes"]),
            answers=_answers(fields["answers"]),
        )
    except InputError:
        raise
    except DAMAGE as error:
        raise InputError(
            f"{path} is damaged or is not a result ({error}): copy or save it again."
        ) from error


def stored_part(part: Part) -> dict[str, Any]:
    """All but its artifacts. Typed details become plain dictionaries, as they do in a Result."""
    fields = {
        "figures": _stored_figures(part.figures),
        "answers": _stored_answers(part.answers),
        "details": part.details,
        "notes": part.notes,
        "settings": part.settings,
        "data": part.data,
    }
    return plain(fields)


def part_from(fields: Mapping[str, Any]) -> Part:
    return Part(
        figures=_figures(fields["figures"]),
        answers=_answers(fields["answers"]),
        details=fields["details"],
        notes=tuple(fields["notes"]),
        settings=fields["settings"],
        data=fields["data"],
    )


def _stored_figures(figures: Mapping[str, Figure]) -> dict[str, Any]:
    def fields(figure: Figure) -> dict[str, Any]:
        kept = stored(figure, FIGURE)
        if figure.null is None:
            del kept["null"]
        if figure.low is None and figure.high is None and figure.span == "confidence":
            del kept["span"]
        return kept

    return {name: fields(figure) for name, figure in figures.items()}


def _figures(fields: Any) -> dict[str, Figure]:
    return msgspec.convert(fields, dict[str, Figure])


def _stored_answers(answers: Mapping[str, Answer]) -> dict[str, Any]:
    return {
        name: stored(answer, ANSWER) | {"tests": [stored(t, NULL_TEST) for t in answer.tests]}
        for name, answer in answers.items()
    }


def _answers(fields: Mapping[str, Any]) -> dict[str, Answer]:
    def number(value: Any) -> Any:  # JSON holds no inf or NaN, so they were stored as null
        return math.nan if value is None else value

    def test(kept: dict[str, Any]) -> dict[str, Any]:
        draws = [number(draw) for draw in kept["draws"]]
        return kept | {"statistic": number(kept["statistic"]), "draws": draws}

    whole = {name: a | {"tests": [test(t) for t in a["tests"]]} for name, a in fields.items()}
    return msgspec.convert(whole, dict[str, Answer])
