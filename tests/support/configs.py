"""Settings that keep an audit quick."""

NO_ENCODER = {"text": {"encoder": None}, "measures": []}
TINY = NO_ENCODER | {"items": 3, "samples": 1, "max_tokens": 4, "monitors": [], "cuts": []}
