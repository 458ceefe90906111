"""JSON schemas as people and their libraries write them, and seeded mixtures of those."""

import random

from support.tiny_tokenizer import END_OF_TEXT, encode

# A random model would seldom close what it has opened.
CLOSING_BIAS = {
    encode(text)[0]: bias
    for text, bias in {'"': 4.5, "}": 3, "]": 3.5, ",": 3, " ": -2, "\t": 2, "\\": 2}.items()
} | {END_OF_TEXT: 9}


def closed(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


LEAVES = [
    *(
        {"type": kind}
        for kind in ("string", "integer", "number", "boolean", "null", "object", "array")
    ),
    {},
    {"type": ["string", "null"], "maxLength": 3},
    {"type": ["integer", "boolean"], "minimum": 2, "maximum": 7},
    {"enum": ["a/b", 'q"\\\n', "é😀", 1, 2.5, None, [1], {"k": True}]},
    {"type": "string", "enum": ["ab", 3, "abcdef", "x"], "maxLength": 3, "pattern": "^a"},
    {"const": {"type": "x", "$ref": [0.1]}},
    {"type": "string", "minLength": 2, "maxLength": 5},
    {"type": "string", "minLength": 4},
    *(
        {"type": "string", "pattern": pattern}
        for pattern in (
            r"^[A-Z]{2}-\d{3}$",
            "^.{3}$",
            "^[^a]{2}$",
            r"\S",
            "^https://",
            "^a$|^b+$",
            "^(ab|é)[ä-ü]\\.$",
            r"^\w+@\w+\s$",
            "x$",
            r"^\W[\s\d][^\s]$",
            '^[^"\\\\]{1,2}$',
        )
    ),
    {"type": "string", "pattern": "^[a-c]+$", "minLength": 3, "maxLength": 4},
    *({"type": "string", "format": name} for name in ("date", "uuid", "ipv4", "password")),
    {"type": "integer", "exclusiveMinimum": 2.5, "exclusiveMaximum": 6},
    {"type": "integer", "minimum": -120, "maximum": -17, "multipleOf": 7},
    {"type": "integer", "minimum": -9007199254740991, "maximum": 9007199254740991},
    {"type": "number", "multipleOf": 5},
    {"type": "number", "exclusiveMinimum": 0, "maximum": 0.25},
    {"type": "number", "minimum": -1.5, "exclusiveMaximum": 1e308},
    {"minimum": 3, "maximum": 4},
    {"allOf": [{"type": "number", "minimum": 1}, {"type": "integer", "maximum": 9, "minimum": 5}]},
    {"oneOf": [{"type": "string", "maxLength": 1}, {"type": "integer"}, {"const": None}]},
    {"type": "object", "patternProperties": {"^x[0-9]$": {"type": "boolean"}}, "minProperties": 1},
    {"type": "object", "propertyNames": {"enum": ["a", "b"]}, "additionalProperties": {"const": 1}},
    {"type": "object", "required": ["undeclared"], "additionalProperties": {"type": "null"}},
    {
        "properties": {"a": {"const": 1}, "b": {"const": 2}, "c": False},
        "minProperties": 1,
        "maxProperties": 1,
    },
    {
        "properties": {"a": {"const": 1}, "b": {"const": 2}},
        "anyOf": [{"required": ["a"]}, {"required": ["b"]}],
    },
    {"$ref": "#/$defs/Tree"},
    {"type": "string", "pattern": "^{[a-z]{2}}$"},
    {"enum": ["x", "x y"], "pattern": r"^\w+$"},
    {
        "type": "string",
        "format": "email",
        "pattern": r"^(?!\.)(?!.*\.\.)([\w'+\-\.]*)[\w+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+"
        r"[A-Za-z]{2,}$",
    },
    {
        "properties": {"never": {"not": {}}, "none": {"type": "array", "items": {"enum": []}}},
        "required": ["none"],
    },
    {
        "propertyNames": {"enum": ["a", "b"]},
        "additionalProperties": {"type": "null"},
        "required": ["a"],
    },
    {
        "oneOf": [{"properties": {"kind": {"const": kind}}} for kind in "ab"],
        "discriminator": {"propertyName": "kind"},
    },
    {"$ref": "#/$defs/a~1b%20c", "maximum": 3},
]
DEFINITIONS = {
    "Tree": {
        "type": "object",
        "properties": {
            "leaf": {"type": "boolean"},
            "next": {"$ref": "#/$defs/Tree", "type": "object"},
        },
        "required": ["leaf"],
    },
    "a/b c": {"type": "integer", "minimum": 1, "title": "Small"},
}
KEYS = ["name", "type", "description", "zeta", "a b", 'q"', "ключ", "required"]


def random_schema(draw, depth):
    if depth == 0:
        return draw.choice(LEAVES)
    first, second = (random_schema(draw, draw.randrange(depth)) for _ in range(2))
    one, other = draw.sample(KEYS, 2)
    return draw.choice(
        [
            closed(**{one: first, other: second}),
            {"type": "object", "properties": {one: first, other: second}, "required": [other]},
            {"type": "object", "additionalProperties": first, "maxProperties": 2},
            {"type": "array", "items": first, "minItems": 1, "maxItems": 3},
            {"type": "array", "prefixItems": [first, second], "items": False, "minItems": 2},
            {"anyOf": [first, second], "description": "Either"},
            {
                "allOf": [
                    {"properties": {one: first}, "required": [one]},
                    {"type": "object", "properties": {other: second}},
                ]
            },
            {
                "oneOf": [
                    closed(kind={"const": "cat"}, value=first),
                    closed(kind={"enum": ["dog"]}, value=second),
                ]
            },
        ]
    )


def varied_schemas(count):
    """All differ."""
    draw, schemas = random.Random(1), list(LEAVES)
    while len(schemas) < count:
        if (schema := random_schema(draw, draw.choice([1, 2, 3]))) not in schemas:
            schemas.append(schema)
    return [schema | {"$defs": DEFINITIONS} for schema in schemas]
