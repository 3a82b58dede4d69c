"""The choices of a labelling config, and the classes that they stand for."""

import json
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from skal.campaign.display import as_plain_text
from skal.campaign.exchange.answers import match_class

#: The name of the config's list of classes.
CONTROL = "label"
#: Annotations hold a choice's alias, so this attribute keeps those of dropped choices.
_FORMER_ALIASES = "formerAliases"


class Choices:
    """Reads and updates a config's choices, and leaves the rest as its users made it.

    `names` gives today's class for each name that a class has or had; None if removed.
    """

    def __init__(self, config: str, names: dict[Any, Any]) -> None:
        parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
        self._config, self._view = config, ElementTree.fromstring(config, parser)
        if (control := self._view.find(f".//Choices[@name='{CONTROL}']")) is None:
            raise ValueError(
                f"The project's labelling config has lost its Choices named {CONTROL!r}, "
                "through which skal offers the classes. Put it back."
            )
        self._control, self._names = control, names
        self._texts = {_choice_text(name): name for name in names}
        self._aliases = json.loads(control.get(_FORMER_ALIASES, "{}"))
        for choice in control.iterfind(".//Choice[@alias][@value]"):
            self._add_alias(choice.attrib["alias"], choice.attrib["value"])

    def name_of(self, stored: str) -> Any:
        """Return the name of the class that an annotation's text stands for, if any."""
        name = match_class(stored, self._texts)
        if name is None and stored in self._aliases:
            return match_class(self._aliases[stored], self._texts)
        return name

    def offer(self, classes: list[Any]) -> str:
        """Return the config with a choice for each class, and none for a former one."""
        before = ElementTree.tostring(self._view)
        found = [(self._name_in(choice), choice) for choice in self._control.iter("Choice")]
        offered: dict[Any, Element] = {}
        # A merged class takes the place of its parts only if it has none of its own.
        for name, choice in sorted(found, key=lambda pair: pair[0] not in classes):
            if name is None:
                continue
            label = self._names[name]
            is_double = label in offered and choice.attrib == {"value": _choice_text(name)}
            if is_double or label is None or (label in offered and name != label):
                self._drop(choice)
                continue
            if name != label:
                self._rename(choice, label)
            if choice.get("style") == "display: none":  # how skal 0.2 retired a class
                del choice.attrib["style"]
            offered.setdefault(label, choice)
        self._add_missing(classes, offered)
        if ElementTree.tostring(self._view) == before:
            return self._config
        ElementTree.indent(self._view)
        return ElementTree.tostring(self._view, "unicode")

    def _add_alias(self, alias: str, value: str) -> None:
        names = [match_class(text, self._texts) for text in (alias, value)]
        if None not in names and self._names[names[0]] != self._names[names[1]]:
            raise ValueError(
                f"A choice of the project shows the class {value!r}, but its alias stores "
                f"the class {alias!r}. Make the two agree in the labelling config."
            )
        self._aliases[alias] = value

    def _name_in(self, choice: Element) -> Any:
        return self.name_of(choice.get("alias") or choice.get("value", ""))

    def _rename(self, choice: Element, label: Any) -> None:
        choice.set("value", _choice_text(label))
        choice.attrib.pop("html", None)  # it would go on showing the old name
        if match_class(choice.get("alias", ""), self._texts) is not None:
            choice.attrib.pop("alias", None)

    def _drop(self, choice: Element) -> None:
        """Take a choice out, since one that is only hidden keeps its hotkey."""
        if alias := choice.get("alias"):
            former = json.loads(self._control.get(_FORMER_ALIASES, "{}"))
            former[alias] = choice.get("value", alias)
            self._control.set(_FORMER_ALIASES, json.dumps(former))
        next(tag for tag in self._control.iter() if choice in tag).remove(choice)

    def _add_missing(self, classes: list[Any], offered: dict[Any, Element]) -> None:
        """Put each class that has no choice before the class that follows it."""
        place = len(self._control)
        for label in reversed(classes):
            if label not in offered and _choice_text(label).strip():
                self._control.insert(place, Element("Choice", value=_choice_text(label)))
            elif label in offered and offered[label] in self._control:
                place = list(self._control).index(offered[label])


def _choice_text(label: Any) -> str:
    """Return a class as it is offered.

    In a config, "$" starts the name of a task's field, unless unseen joiners enclose it.
    """
    return as_plain_text(label).replace("$", "\N{WORD JOINER}$\N{WORD JOINER}")
