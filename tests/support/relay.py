"""`fairmon relay` as a process."""

from tests.support.agent import FAIRMON, Served


class Relay(Served):
    def start(self, kafka, topic, *flags):
        where = ["--listen", self.address, "--kafka", kafka, "--topic", topic]
        self.launch([FAIRMON, "relay", *where, *flags], self.is_ready)
        return self
