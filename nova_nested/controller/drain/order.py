"""The order in which servers that have to stay together leave a host. No side effects."""

from collections.abc import Collection, Mapping, Sequence

from nova_nested.cloud.scheduling import Ties
from nova_nested.cloud.servers import Server


class Order:
    """The ties among the servers of one host."""

    def __init__(self, children: Sequence[Server], ties: Mapping[str, Ties]) -> None:
        self._children = {each.id: each for each in children}
        self._ties = {each.id: ties.get(each.id, Ties()) for each in children}
        self._anchors = {anchor for each in self._ties.values() for anchor in each.follows}

    def is_tied(self, server_id: str) -> bool:
        own = self._ties[server_id]
        return bool(own.follows or own.group or server_id in self._anchors)

    def companions(self, server_id: str) -> list[str]:
        """The servers of this host without which one cannot leave."""
        own = self._ties[server_id]
        return [
            other
            for other, its in self._ties.items()
            if other != server_id
            and (other in own.follows or (own.group and own.group == its.group))
        ]

    def held_back(self, staying: Collection[str]) -> dict[str, Server]:
        """The servers that have to stay because these do, each with the one that holds it."""
        held: dict[str, Server] = {}
        tied = [each for each in self._ties if each not in staying and self.is_tied(each)]
        while more := {
            each: self._children[other]
            for each in tied
            if each not in held
            for other in self.companions(each)
            if other in staying or other in held
        }:
            held |= more
        return held

    def in_turn(self) -> list[Server]:
        """The tied servers first, each right after those that it follows, so that it finds room."""
        left, ordered = dict(self._ties), []

        def rank(server_id: str) -> tuple[bool, bool, str, bool]:
            own = left[server_id]
            is_early = not own.follows.isdisjoint(left)
            return is_early, not own.follows, own.group or "~", server_id not in self._anchors

        while tied := [each for each in left if self.is_tied(each)]:
            del left[first := min(tied, key=rank)]
            ordered.append(first)
        return [self._children[each] for each in (*ordered, *left)]

    def is_early(self, server_id: str) -> bool:
        """Whether a server that it follows is still here."""
        return not self._ties[server_id].follows.isdisjoint(self._children)
