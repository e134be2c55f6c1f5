"""Reading what an annotator says as listed classes. Nothing else ever becomes a class."""

import json
import re
from collections import defaultdict

from l1dist.labels import spellings
from l1dist.labels.given import ClassTable
from l1dist.labels.label_cells import LabelSet, clean

# Models that reason aloud do so before they answer, and many put JSON in a block of code.
_REASONING = re.compile(r"\s*<think>.*?</think>", re.DOTALL)
_CODE_BLOCK = re.compile(r"```(?:\w*\n)?(.*?)```", re.DOTALL)
# A reply with more characters than these around the longest name is no name.
_MOST_MARKS = 100


class ReplyReader:
    """It knows the classes of `table`, and their other names."""

    def __init__(self, table: ClassTable, *, multi_label: bool) -> None:
        self._table = table
        self._multi_label = multi_label
        self._longest = max(map(len, (*table.names, *table.also))) + _MOST_MARKS
        self._by_spelling: dict[str, set[str]] = defaultdict(set)
        for name in (*table.names, *table.also):
            self._by_spelling[spellings.plain(name)].add(table.renamed(name))

    def of_message(self, message: str) -> LabelSet | None:
        """Return the classes in a chat message, which is JSON or just their names, or None."""
        reasoning = _REASONING.match(message)
        if reasoning:
            message = message[reasoning.end() :]
        message = message.strip()
        block = _CODE_BLOCK.fullmatch(message)
        if block:
            message = block[1].strip()
        as_names = self.of_value(message)
        if as_names is not None:
            return as_names
        try:
            value = json.loads(message)
        except (ValueError, RecursionError):
            return None
        if isinstance(value, dict) and len(value) == 1:
            (value,) = value.values()
        return self.of_value(value)

    def of_value(self, value: object) -> LabelSet | None:
        """Return the classes of a name or a list of names, or None if any of them is no class."""
        if isinstance(value, list | tuple | set | frozenset):
            names = list(value)
        elif isinstance(value, str) and self._multi_label:
            names = list(value.split("|"))
        else:
            names = [value]
        found = {self._class(name) for name in names}
        classes = sorted(name for name in found if name is not None)
        if len(classes) < len(found):
            return None
        if len(classes) != 1 and not self._multi_label:
            return None
        return tuple(classes)

    def _class(self, name: object) -> str | None:
        """Return the one class that is spelt so, apart from its case and the marks around it."""
        if not isinstance(name, str | int | float):
            return None
        name = clean(str(name))
        if len(name) > self._longest:
            return None
        listed = self._table.class_of(name)
        if listed is not None:
            return listed
        alike = self._by_spelling.get(spellings.plain(name), set())
        if name and len(alike) == 1:
            return next(iter(alike))
        return None
