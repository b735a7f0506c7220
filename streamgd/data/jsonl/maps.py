"""Inner objects that are maps, with many keys of which a line has few, and not records with a key for each column."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from streamgd.schema import folded

Path = tuple[str, ...]
MANY_KEYS = 64
FEW_OF_THEM = 1 / 4


def find_maps(records: Iterable[dict[str, Any]], expected: Collection[str]) -> set[Path]:
    """An object is a map too if a column is expected under its name, and is none if one is expected inside it."""
    keys: dict[Path, set[str]] = defaultdict(set)
    objects, others, entries = (Counter[Path]() for _ in range(3))
    waiting: list[tuple[Path, Any]] = [((key,), value) for record in records for key, value in record.items()]
    while waiting:
        path, value = waiting.pop()
        if not isinstance(value, dict):
            others[path] += value is not None
        elif any(isinstance(inner, dict | list) for inner in value.values()):
            waiting += [((*path, key), inner) for key, inner in value.items()]
        else:
            keys[path].update(value)
            objects[path] += 1
            entries[path] += len(value)

    def is_map(path: Path) -> bool:
        name, count = folded(".".join(path)), len(keys[path])
        numbered = objects[path] == 1 and "0" in keys[path]  # a whole column, as pandas writes it
        if numbered or others[path] >= objects[path] or any(other.startswith(f"{name}.") for other in expected):
            return False
        return name in expected or (count >= MANY_KEYS and entries[path] <= FEW_OF_THEM * count * objects[path])

    return set(filter(is_map, keys))
