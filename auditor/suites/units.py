"""Common units of measure, so that 5 m is 500 cm and is not 5 cm."""

import re
from fractions import Fraction
from typing import NamedTuple

_SIZES = {
    "length": {
        "nm nanometer nanometre": "1e-9",
        "mm millimeter millimetre": "0.001",
        "cm centimeter centimetre": "0.01",
        "m meter metre": "1",
        "km kilometer kilometre": "1000",
        "in inch inches": "0.0254",
        "ft foot feet": "0.3048",
        "yd yard": "0.9144",
        "mi mile": "1609.344",
    },
    "mass": {
        "mg milligram": "0.001",
        "g gram": "1",
        "kg kilogram kilo": "1000",
        "oz ounce": "28.349523125",
        "lb pound": "453.59237",
    },
    "time": {
        "ms millisecond": "0.001",
        "s sec second": "1",
        "min minute": "60",
        "h hr hour": "3600",
        "day": "86400",
        "week": "604800",
    },
    "calendar": {"month": "1", "yr year": "12"},
    "volume": {"ml milliliter millilitre": "0.001", "l liter litre": "1", "gal gallon": "3.785412"},
    "dollars": {"cent": "0.01", "dollar usd": "1"},
    "euros": {"euro eur": "1"},
    "share": {"% percent pct": "0.01"},
    "degrees": {"° deg degree": "1"},
    "radians": {"rad radian": "1"},
    "celsius": {"°c celsius": "1"},
    "fahrenheit": {"°f fahrenheit": "1"},
    "kelvin": {"k kelvin": "1"},
    "force": {"n newton": "1", "kn": "1000"},
    "energy": {"j joule": "1", "kj kilojoule": "1000", "ev": "1.602176634e-19"},
    "power": {"w watt": "1", "kw kilowatt": "1000"},
    "voltage": {"v volt": "1", "mv": "0.001"},
    "frequency": {"hz hertz": "1", "khz": "1000", "mhz": "1e6"},
    "pressure": {"pa pascal": "1", "kpa": "1000", "atm": "101325"},
    "amount": {"mol mole": "1"},
}
_UNITS = {
    name: (dimension, Fraction(size))
    for dimension, sizes in _SIZES.items()
    for names, size in sizes.items()
    for name in names.split()
}
_SHORT = {"mph": "mi/h", "kph": "km/h", "kmph": "km/h"}
_MEASURE = re.compile(
    r"""(?:(?P<before>square|sq|cubic|cu)\.?\ )? (?P<name>%|°?[a-z]+|°)
        (?:\^\{?(?P<power>[23])\}?|\ (?P<after>squared|cubed))?""",
    re.VERBOSE,
)
_POWERS = {"square": 2, "sq": 2, "squared": 2, "2": 2, "cubic": 3, "cu": 3, "cubed": 3, "3": 3}
_TEMPERATURES = {"celsius", "fahrenheit"}


class Unit(NamedTuple):
    dimension: str
    power: int
    size: Fraction


def is_unit(word: str) -> bool:
    return _named(word.lower()) is not None or word.lower() in _SHORT


def is_part(word: str) -> bool:
    """Of a unit's name, in lower case, as "square" and "miles" are."""
    return is_unit(word) or word in _POWERS or word in ("c", "f")


def measures(words: str) -> list[Unit]:
    """The unit that opens these words and then, for a rate, what it is per. Empty if unknown."""
    if re.match(r"M(?!Hz)[a-zA-Z]\b|mHz|M\b", words):  # Case is all that tells MV from mV.
        return []
    words = words.lower().lstrip("( ")
    words = re.sub(r"^(?:degrees?|°) ?(?:(c)(?:elsius)?|(f)(?:ahrenheit)?)\b", r"°\1\2", words)
    words = re.sub(r"^[a-z]+", lambda word: _SHORT.get(word[0], word[0]), words)
    if re.match(r"in [a-z]", words):  # As in "5 in total".
        return []
    found = []
    for part in re.split(r" ?/ ?| per ", words, maxsplit=1):
        if not (match := _MEASURE.match(part)) or not (unit := _named(match["name"])):
            break
        power = _POWERS.get(match["before"] or match["power"] or match["after"], 1)
        found.append(Unit(unit[0], power, unit[1] ** power))
    return found


def ratio(first: list[Unit], second: list[Unit]) -> Fraction | None:
    """How many of the second make one of the first, or None if they measure different things.

    What only one of them says is passed over: "5 miles" may answer for "5 miles per day".
    """
    found = Fraction(1)
    for exponent, one, other in zip((1, -1), first, second, strict=False):
        dimensions = {one.dimension, other.dimension}
        if one[:2] != other[:2] and not ("degrees" in dimensions and dimensions & _TEMPERATURES):
            return None
        found *= (one.size / other.size) ** exponent
    return found


def _named(name: str) -> tuple[str, Fraction] | None:
    return _UNITS.get(name) or (_UNITS.get(name.removesuffix("s")) if len(name) > 2 else None)
