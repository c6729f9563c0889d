"""Read a circuit from a TOML file, from a graph's JSON, or by its published name."""

from pathlib import Path

from sheaflens.circuits.circuit import Circuit, make_circuit
from sheaflens.circuits.documents import Named, built_in, open_file
from sheaflens.circuits.graphs import parse_graph
from sheaflens.data.documents import read_toml, with_keys
from sheaflens.errors import InputError

KEYS = ("edges", "roles", "wires", "mlps_run", "chosen_on")
PUBLISHED = Path(__file__).parent / "published"


def read_circuit(source: Named) -> Circuit:
    """Read a circuit.

    Args:
        source: A TOML file; a graph's JSON from EAP-IG, MIB or `locate`, whose `in_graph` edges are
            taken; or a circuit published for GPT-2 small: "ioi", "induction" or "greater-than".

    Returns:
        The circuit, which is not yet checked against any model.
    """
    name = built_in(source)
    file = open_file(PUBLISHED / f"{name}.toml" if name else source)
    if file.suffix == ".json":
        return parse_graph(file).circuit()
    document = read_toml(file)
    try:
        return make_circuit(
            name or file.name, **{"roles": {}, **with_keys(document, KEYS, "The circuit")}
        )
    except InputError as error:
        raise file.error(str(error)) from None
