"""A fake broker. Calls are carried out at once, and casts wait for `deliver`."""

import collections
import dataclasses
import json

import oslo_messaging
from oslo_serialization import jsonutils


@dataclasses.dataclass
class Message:
    queue: str
    ctxt: dict
    message: dict
    msg_id: str | None = None
    client_timeout = None
    outcome = None

    @property
    def method(self):
        return self.message["method"]

    def acknowledge(self):
        pass

    def reply(self, reply=None, failure=None):
        self.outcome = (reply, failure)


class Broker:
    def __init__(self):
        self.consumers = {}
        self.waiting = collections.deque()
        # The methods whose next message is lost.
        self.losing = set()

    def send(self, target, ctxt, message, wait_for_reply=None, **options):
        queue = ".".join(filter(None, (target.topic, target.server)))
        content = json.loads(jsonutils.dumps([ctxt, message]))
        sent = Message(queue, *content, "id" if wait_for_reply else None)
        if sent.method in self.losing:
            self.losing.remove(sent.method)
        elif not wait_for_reply:
            self.waiting.append(sent)
        elif queue in self.consumers:
            self.consumers[queue](sent)
        if not wait_for_reply:
            return None
        if sent.outcome is None:
            raise oslo_messaging.MessagingTimeout(f"No answer to {sent.method}")
        reply, failure = sent.outcome
        if failure:
            raise failure[1]
        return json.loads(jsonutils.dumps(reply))

    def deliver(self, until=None):
        """Stop before a message of the method `until`. Return how many were delivered."""
        count = 0
        while ready := next((m for m in self.waiting if m.queue in self.consumers), None):
            if ready.method == until:
                break
            self.waiting.remove(ready)
            self.consumers[ready.queue](ready)
            count += 1
        return count

    # What a worker asks of its listener.

    def listen(self, topic, priority, deliver):
        self.consumers[topic] = deliver
        return topic

    def declare(self, topics):
        """Here every message waits for a consumer."""

    def delete(self, topic):
        self.remove(topic)

    def hang_up(self, topic):
        del self.consumers[topic]

    def remove(self, topic):
        self.waiting = collections.deque(each for each in self.waiting if each.queue != topic)

    def put_back(self, topic, server, message):
        self.waiting.append(message)
