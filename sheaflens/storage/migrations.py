"""Bring a stored result from an earlier format version to the present one."""

import re
from typing import Any

# Version 1 did not say what `low` and `high` were. They were a 95% confidence interval but for
# these figures. A reproduction puts its protocol before their names.
IMPLICIT_SPANS = {
    "range": r"(\w+\.)?stability\.h[01]",
    "draws": r".*\.persistence\.(isotropic|matched)|c10\.eccentricity"
    r"|m11\.(ratio|centred|within|between)|m12\.unit(_compared)?_random",
    "bounds": r"m12\.(ratio|distance|unit)",
}


def migrated(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields of a result.json, as the present version would have stored them."""
    for step in STEPS[fields["format_version"] - 1 :]:
        fields = step(fields)
    return fields


def _from_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Version 2 adds spans and answers. Version 1 ran no rank test, so it gets no answer."""
    summary = {name: {"span": _span(name), **f} for name, f in fields["summary"].items()}
    details = dict(fields["details"])
    if fields["study"] == "sweep":
        table = details["table"]
        ends = zip(table["figure"], table["low"], strict=True)
        spans = [None if low is None else _span(name) for name, low in ends]
        details["table"] = {**table, "span": spans}
    return {"answers": {}, **fields, "format_version": 2, "summary": summary, "details": details}


def _span(name: str) -> str:
    spans = (span for span, names in IMPLICIT_SPANS.items() if re.fullmatch(names, name))
    return next(spans, "confidence")


STEPS = (_from_version_1,)
