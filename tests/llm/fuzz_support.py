"""Spoiling a file in one place, and judging what its reader then does."""

import copy
import json
import math
import os
import random
import re
import resource
import warnings
from typing import Any, NamedTuple

import pytest

# How many times as many cases to draw. 100 reaches nearly all that there are.
EFFORT = int(os.environ.get("TILEWRIGHT_FUZZ_EFFORT", "1"))

ABSENT = type("Absent", (), {"__repr__": lambda self: "absent"})()
ODD_VALUES = [
    *(ABSENT, None, True, False, 0, 1, -1, 3, 0.5, 1e-300, 1e300, math.nan, math.inf, -math.inf),
    *(2**31, 2**40, 2**64, 10**400, "", "1", "false", "odd", "\0", "é\n"),
    *([], [None], [[1]], ["odd"], [2**64], {}, {"odd": 1}, {"odd": {"odd": []}}),
]

# What Python and NumPy say when a reader trips over a value that it has not checked.
_STUMBLES = re.compile(
    r"has no attribute|not iterable|unhashable|not subscriptable|indices must be|has no len"
    r"|unsupported operand|not supported between|can only concatenate|too large to convert"
    r"|Unable to allocate|incompatible function|not a mapping|KeyError|TypeError"
)
_MOST_GROWTH_KIB = 300 << 10


class Spoilt(NamedTuple):
    content: Any
    path: tuple = ()
    value: Any = ABSENT

    @property
    def keys(self):
        return [key for key in self.path if isinstance(key, str)]

    @property
    def bytes(self):
        is_raw = isinstance(self.content, bytes)
        return self.content if is_raw else json.dumps(self.content).encode()

    def __str__(self):
        return f"{'.'.join(map(str, self.path))} = {self.value!a:.40}"


def paths_in(node, path=()):
    """Of a vocabulary, or any long list, only the first few."""
    yield path
    if isinstance(node, dict | list):
        keys = list(node) if isinstance(node, dict) else range(len(node))
        for key in keys[: 2 if len(keys) > 40 else None]:
            yield from paths_in(node[key], (*path, key))


def replaced(node, path, value):
    if not path:
        return {} if value is ABSENT else value
    node = copy.copy(node)
    if len(path) > 1:
        node[path[0]] = replaced(node[path[0]], path[1:], value)
    elif value is not ABSENT:
        node[path[0]] = value
    elif isinstance(node, list) or path[0] in node:
        del node[path[0]]
    return node


def spoilt_values(clean, count, more_keys=(), within=()):
    """Each has an odd value in one place: any `within` that path, or one of `more_keys`."""
    paths = [path for path in paths_in(clean) if path[: len(within)] == within]
    paths += [(*within, key) for key in more_keys if (*within, key) not in paths]
    cases = [(path, value) for path in paths for value in ODD_VALUES]
    for path, value in random.Random(0).sample(cases, min(count * EFFORT, len(cases))):
        yield Spoilt(replaced(clean, path, value), path, value)


def spoilt_bytes(clean, count, reach=None):
    """Each is cut short, or has a byte changed, lost or doubled, among the first `reach`."""
    rng = random.Random(0)
    for _ in range(count * min(EFFORT, 20)):
        at = rng.randrange(reach or len(clean))
        kind, rest = rng.choice(
            [
                ("cut", b""),
                ("lost", clean[at + 1 :]),
                ("doubled", clean[at : at + 1] + clean[at:]),
                ("changed", rng.randbytes(1) + clean[at + 1 :]),
            ]
        )
        yield Spoilt(clean[:at] + rest, (at,), kind)


def assert_right_or_refused(cases, read, is_right, *names):
    """An error must name the key that was spoilt, or one of `names`, in a reader's own words."""
    faults, refusals, count = [], 0, 0
    for case in cases:
        count += 1
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", RuntimeWarning)
                result = read(case)
        except (ValueError, TypeError, OSError, MemoryError) as error:
            refusals += 1
            text = str(error)
            is_named = any(name in text for name in (*case.keys, *names))
            if not is_named or _STUMBLES.search(text):
                faults.append(f"{case}: {error!a:.260}")
        except (KeyboardInterrupt, pytest.skip.Exception):
            raise
        except BaseException as error:  # which a panic in Rust is
            faults.append(f"{case}: {error!a:.260}")
        else:
            if not is_right(case, result):
                faults.append(f"{case}: a wrong result")
        if resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - memory > _MOST_GROWTH_KIB:
            faults.append(f"{case}: a huge allocation")
    assert not faults, f"{len(faults)} of {count}:\n" + "\n".join(sorted(faults))
    assert refusals, "nothing was refused, so the file is not the one that is read"
