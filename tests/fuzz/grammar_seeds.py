"""Seeds for the harness of token masks: settings, a schema, and a reply that meets it."""

import json

from chat_seeds import NEXT, PARAMETERS

STRICT, REQUIRED_CALL, JSON_CALL, THINKING = 1, 6, 8, 16

TREE = {"type": "array", "items": {"anyOf": [{"$ref": "#/$defs/tree"}, {"type": "null"}]}}
PET = {"type": "object", "required": ["kind"], "additionalProperties": {"type": "boolean"}}
PROPERTIES = [
    ({"type": "string", "minLength": 1, "maxLength": 9, "pattern": r"^(?!x)[\w.]+(-\d{2})?$"}, "a"),
    ({"type": ["string", "number"], "exclusiveMinimum": -0.5, "maximum": 1e3}, 2.25),
    ({"allOf": [{"type": "integer"}, {"minimum": 3}], "enum": [1, 4, "a", [None]]}, 4),
    ({"prefixItems": [{"format": "date"}], "items": False, "minItems": 1}, ["2024-02-29"]),
    ({"$ref": "#/$defs/tree", "maxItems": 2}, [[None], []]),
    ({"oneOf": [{**PET, "properties": {"kind": {"const": k}}} for k in "ab"]}, {"kind": "b"}),
    ({"type": "object", "propertyNames": {"pattern": "^[a-z]{1,3}$"}}, {"k": "\u6c34"}),
    (PARAMETERS, {"city": "Oslo"}),
]


def replies(value):
    """A choice that is not allowed gives the next token that is, which supplies the markers."""
    arguments = json.dumps({"p": value}, ensure_ascii=False)
    raw = value if isinstance(value, str) else json.dumps(value)
    yield 0, arguments
    yield THINKING, arguments
    yield REQUIRED_CALL, f".\n<function=f>\n<parameter=p>\n{raw}\n</parameter>\n</function>\n."
    yield REQUIRED_CALL | JSON_CALL, f'.\n{{"name": "f", "arguments": {arguments}}}\n.'


def grammar_seeds(_scratch):
    for own, value in PROPERTIES:
        schema = {"type": "object", "properties": {"p": own}, "$defs": {"tree": TREE}}
        for settings, reply in replies(value):
            for strict in (0, STRICT):
                head = bytes([settings | strict]) + json.dumps(schema).encode()
                yield NEXT.join([head, reply.encode() + b"\xff"])
