"""The table of recipes. Each adds a few nodes to a draft, and gives the value or the values that they make."""

from fuzz.draft import Rejected

RECIPES = {}


def recipe(weight):
    def register(function):
        RECIPES[function] = weight
        return function

    return register


def extend(draft, steps, recipes=RECIPES):
    for _ in range(steps):
        (chosen,) = draft.rng.choices(list(recipes), recipes.values())
        for _ in range(6):
            nodes, values = len(draft.nodes), len(draft.values)
            try:
                made = chosen(draft)
            except Rejected:
                del draft.nodes[nodes:], draft.values[values:]
            else:
                draft.values += made if isinstance(made, list) else [made]
                break
