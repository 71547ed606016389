"""A plain interpreter of CLEVR's programs, on the corpus's own JSON."""


class Invalid(Exception):
    pass


def _unique(scene, value, members):
    if len(members) != 1:
        raise Invalid
    return members[0]


FUNCTIONS = {
    "scene": lambda scene, value: list(range(len(scene["objects"]))),
    "unique": _unique,
    "relate": lambda scene, value, i: scene["relationships"][value[0]][i],
    "union": lambda scene, value, a, b: sorted(set(a) | set(b)),
    "intersect": lambda scene, value, a, b: sorted(set(a) & set(b)),
    "count": lambda scene, value, members: len(members),
    "exist": lambda scene, value, members: len(members) > 0,
    "equal_integer": lambda scene, value, a, b: a == b,
    "less_than": lambda scene, value, a, b: a < b,
    "greater_than": lambda scene, value, a, b: a > b,
}
for name in "size", "color", "material", "shape", "paint", "pattern", "toy":
    FUNCTIONS |= {
        f"filter_{name}": lambda scene, value, members, name=name: [
            i for i in members if scene["objects"][i][name] == value[0]
        ],
        f"same_{name}": lambda scene, value, i, name=name: [
            j
            for j, other in enumerate(scene["objects"])
            if j != i and other[name] == scene["objects"][i][name]
        ],
        f"query_{name}": lambda scene, value, i, name=name: scene["objects"][i][name],
        f"equal_{name}": lambda scene, value, a, b: a == b,
    }


def interpret(program, scene):
    """The answer as the release writes it, or None for an invalid program."""
    values = []
    try:
        for node in program:
            inputs = [values[place] for place in node["inputs"]]
            values.append(FUNCTIONS[node["function"]](scene, node["value_inputs"], *inputs))
    except Invalid:
        return None
    return ("yes" if values[-1] else "no") if isinstance(values[-1], bool) else str(values[-1])
