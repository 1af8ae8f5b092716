"""The nodes on which a write may land whose content is not known, such as a Binding by an earlier planner."""

from moorage.model.pods import Pod


class HeldBack:
    def __init__(self) -> None:
        self.on_node: dict[str, dict[str, Pod]] = {}
        """By node and then by uid, the pods for which room is held back there."""
        self.nodes_of: dict[str, frozenset[str]] = {}
        self.size = 0
        """How many pairs of a pod and a node there are."""

    def set(self, uid: str, pod: Pod | None, nodes: frozenset[str]) -> frozenset[str]:
        """Replaces the nodes that are held back for the pod, and returns the previous ones."""
        before = self.nodes_of.pop(uid, frozenset())
        for name in before:
            del self.on_node[name][uid]
            if not self.on_node[name]:
                del self.on_node[name]
        if pod and nodes:
            self.nodes_of[uid] = nodes
            for name in nodes:
                self.on_node.setdefault(name, {})[uid] = pod
        self.size += len(self.nodes_of.get(uid, ())) - len(before)
        return before
