"""Candidates' families and short names, read from labels such as "StandardScaler() > Ridge(alpha=1) on [age, bmi]"."""

import operator
import re
from collections import Counter
from collections.abc import Sequence
from functools import reduce

import numpy as np

SHORT_ENOUGH = 36
_LABEL = re.compile(r"(?P<estimator>\w+\(.*?\))(?P<rest>( on \[.*\])?( #\d+)?)")
_CLASS = re.compile(r"(\w+)\(")
_SETTING = re.compile(r"(\w+)=((?:[^,()\[{]+|\[[^\]]*\]|\{[^}]*\}|(?<!\w)\([^()]*\))++)(?=[,)])")


def _parts(label: str) -> tuple[str, str]:
    """The estimator's text and what follows it. A name that the user chose is all of the second kind."""
    match = _LABEL.fullmatch(label)
    return (match["estimator"], match["rest"]) if match else ("", label)


def families(labels: Sequence[object]) -> dict[str, np.ndarray]:
    """The positions of the models that are made of the same classes, named by those that tell them from the rest.

    Models that the user named form the family "".
    """
    members: dict[tuple[str, ...], list[int]] = {}
    for position, label in enumerate(labels):
        members.setdefault(tuple(_CLASS.findall(_parts(str(label))[0])), []).append(position)
    shared = set.intersection(*[set(classes[:-1]) for classes in members if classes] or [set()])
    names = [" > ".join([*(own for own in classes[:-1] if own not in shared), *classes[-1:]]) for classes in members]
    if len(set(names)) < len(names):
        names = [" > ".join(classes) for classes in members]
    return dict(zip(names, map(np.array, members.values()), strict=True))


def short_names(labels: Sequence[object]) -> list[str]:
    """The labels, and if any is long, without the steps that all models share and the settings that a family shares."""
    full = [str(label) for label in labels]
    if max(map(len, full), default=0) <= SHORT_ENOUGH:
        return full
    names = full.copy()
    for family, members in families(full).items():
        parts = [_parts(full[member]) for member in members]
        settings = [Counter(_SETTING.findall(estimator)) for estimator, _ in parts]
        shared = reduce(operator.and_, settings)
        for member, own, (_, rest) in zip(members, settings, parts, strict=True):
            varied = ", ".join(f"{key.rpartition('__')[2]}={value}" for key, value in own - shared)
            names[member] = family + (f"({varied})" if varied else "") + rest
    counts = Counter(names)
    return [short if counts[short] == 1 else label for short, label in zip(names, full, strict=True)]
