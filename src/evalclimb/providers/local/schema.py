"""A JSON schema, as the constraint that a local model decodes under."""

import json
from collections.abc import Iterator
from typing import Any

from evalclimb.core.json_values import as_object, pick
from evalclimb.core.records import Json


def constraint(schema: Any) -> Json:
    """A fixed `opening` with its possible `endings`, or else a `grammar` for the whole reply. No schema, neither."""
    nothing: Json = {"opening": "", "endings": [], "grammar": ""}
    if schema is None:
        return nothing
    if choice := _one_choice(schema):
        # Routers have this schema. Reading its opening as part of the prompt saves most of the steps of a reply.
        name, options = choice
        endings = [f"{json.dumps(option)[1:]}}}" for option in options]
        return nothing | {"opening": f'{{{json.dumps(name)}: "', "endings": endings}
    parts = [_value(schema)] if '"$ref"' in json.dumps(schema) else list(_parts(schema))
    grammar = {"type": "structural_tag", "format": {"type": "sequence", "elements": parts}}
    return nothing | {"grammar": json.dumps(grammar)}


def _one_choice(schema: Any) -> tuple[str, list[str]] | None:
    """The name and the options of an object's only field, if that is one of some strings."""
    try:
        ((name, field),) = schema["properties"].items()
        options: list[str] = field["enum"]
        # Other letters would be written as escapes, which a model spells badly.
        return (name, options) if options and all(option.isascii() for option in options) else None
    except (AttributeError, KeyError, TypeError, ValueError):
        return None


def _parts(schema: Any) -> Iterator[Json]:
    """Spell out each object's keys. OpenVINO would allow any white space there, and small models never stop it."""
    fields = (pick(schema, "type") == "object" and as_object(pick(schema, "properties"))) or {}
    for number, (name, field) in enumerate(fields.items()):
        yield {"type": "const_string", "value": f"{', ' if number else '{'}{json.dumps(name, ensure_ascii=False)}: "}
        yield from _parts(field)
    yield {"type": "const_string", "value": "}"} if fields else _value(schema)


def _value(schema: Any) -> Json:
    return {"type": "json_schema", "json_schema": schema}
