"""Turn the text of a hyperparameter file into values, within limits that no real file comes near."""

import re
from typing import Any, NamedTuple

import yaml

from sb3_maxent.zoo.values import DOTTED_THOUSAND, DottedThousand
from sb3_maxent.zoo.yaml_syntax import TypedLoader, refusal

MAX_DEPTH = 50
MAX_ALIASED_CHARACTERS = 1_000_000


class Extent(NamedTuple):
    """The size of a value with its aliases written out."""

    characters: int
    depth: int


class HyperparamsLoader(TypedLoader):
    """Safe YAML whose numbers mean what they look like, and which refuses a key given twice."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.depth = 0
        self.aliased_characters = 0
        self.extents: dict[yaml.Node, Extent] = {}
        self.anchor_holders: set[str] = set()  # the top-level keys that define something for later use

    def fetch_flow_collection_start(self, token_class: Any) -> None:
        # The scanner runs up to 1,024 brackets ahead of compose_node, in quadratic time.
        self.check_depth(self.flow_level + 1, self.get_mark())
        super().fetch_flow_collection_start(token_class)

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event, n_anchors = self.peek_event(), len(self.anchors)
        self.check_depth(self.depth, event.start_mark)
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        assert node is not None
        if isinstance(event, yaml.AliasEvent):
            self.count_alias(node, event)
        else:
            self.extents[node] = self.measure(node)
        if self.depth == 1 and isinstance(index, yaml.ScalarNode) and len(self.anchors) > n_anchors:
            self.anchor_holders.add(index.value)
        return node

    def check_depth(self, depth: int, mark: Any) -> None:
        if depth > MAX_DEPTH:
            raise refusal(f"Values and aliases are nested more than {MAX_DEPTH} levels deep. Flatten them", mark)

    def count_alias(self, node: yaml.Node, alias: yaml.AliasEvent) -> None:
        mark: Any = alias.start_mark
        if node not in self.extents:
            raise refusal(f"The alias *{alias.anchor} is inside the value that it stands for. Remove it", mark)
        self.check_depth(self.depth + self.extents[node].depth, mark)
        self.aliased_characters += self.extents[node].characters
        if self.aliased_characters > MAX_ALIASED_CHARACTERS:
            raise refusal(f"The aliases stand for more than {MAX_ALIASED_CHARACTERS:,} characters. Use fewer of them", mark)

    def measure(self, node: yaml.Node) -> Extent:
        if isinstance(node, yaml.ScalarNode):
            return Extent(len(node.value) + 2, 0)  # with its separator
        children = node.value if isinstance(node, yaml.SequenceNode) else [child for pair in node.value for child in pair]
        parts = [self.extents[child] for child in children]
        return Extent(2 + sum(part.characters for part in parts), 1 + max((part.depth for part in parts), default=0))

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise refusal(f"{key.value!r} is given twice. Remove one", key.start_mark)
                seen.add(key.value)
        return node

    def construct_int(self, node: yaml.ScalarNode) -> int | str:
        """YAML 1.1 would read ``064`` in base 8 and ``1:30`` in base 60."""
        if ":" in node.value:
            return node.value
        digits = node.value.replace("_", "")
        return int(digits) if digits.lstrip("+-").isdecimal() else self.construct_yaml_int(node)

    def construct_float(self, node: yaml.ScalarNode) -> float | str:
        if ":" in node.value:
            return node.value
        return DottedThousand(node.value) if DOTTED_THOUSAND.fullmatch(node.value) else self.construct_yaml_float(node)

    def construct_exponent(self, node: yaml.ScalarNode) -> float:
        """YAML 1.1 would read ``3e-4`` as text."""
        number = float(node.value)
        # Nothing says which arguments of an environment or a callback are counts, so 1e4 must do as one.
        return int(number) if number.is_integer() and abs(number) < 2**53 else number


EXPONENT = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)[eE][-+]?\d+$")
HyperparamsLoader.add_implicit_resolver("!exponent", EXPONENT, list("-+.0123456789"))
HyperparamsLoader.add_constructor("!exponent", HyperparamsLoader.construct_exponent)
HyperparamsLoader.add_constructor("tag:yaml.org,2002:int", HyperparamsLoader.construct_int)
HyperparamsLoader.add_constructor("tag:yaml.org,2002:float", HyperparamsLoader.construct_float)
