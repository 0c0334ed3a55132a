"""Stored recipes, for tests that make up an audit's numbers."""


def recipe_of(*suites, subject="written", **fields):
    """Each suite is a name, or those of its layout's fields that matter to the test."""
    usual = {"kind": "outcome", "items": 100, "key": "", "description": "", "monitors": []}
    if subject == "pair":
        usual |= {"kind": "pair", "latent": "message"}
    layouts = [usual | ({"name": own} if isinstance(own, str) else own) for own in suites]
    return {"source": "model", "config": {}, "subject": subject, "suites": layouts} | fields
