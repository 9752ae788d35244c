"""An MQTT subscription as a source. Its position is a number in the journal."""

from functools import lru_cache

from ewabeam.state.records import ID, MQTT, MqttPosition
from ewabeam_jobs import console
from ewabeam_jobs.connectors.messages import Messages, MessageSource
from ewabeam_jobs.connectors.mqtt.filters import filter_levels, overlap
from ewabeam_jobs.connectors.mqtt.journal import READ_ENTRIES, Journal
from ewabeam_jobs.connectors.mqtt.subscription import Subscription
from ewabeam_jobs.connectors.source import Poll, SourceJob
from ewabeam_jobs.formats.json.lines import raw_text
from ewabeam_jobs.formats.rows import Reject


class MqttSource(MessageSource):
    def __init__(self, job: SourceJob) -> None:
        super().__init__(job.layouts)
        assert job.settings.source
        self._address, self._notes = job.settings.source, job.notes
        self._position_now = saved = job.notes.get(MQTT) or MqttPosition()
        self._subscription = Subscription(job.settings, str(job.notes.get(ID)), saved)
        # A session that others can name may hold their subscriptions too.
        may_be_shared = "client_id" in job.settings.source_option
        self._filters = (self._address.path, saved.filter or self._address.path) * may_be_shared
        self._journal = Journal(job.notes.folder, saved.number)
        self._subscription.start(self._journal)

    def poll(self, timeout: float) -> Poll:
        subscription, earlier = self._subscription, self._position_now
        if earlier.number == self._journal.newest:
            subscription.arrived.wait(timeout)
        subscription.arrived.clear()
        self.trouble = subscription.check()
        entries = self._journal.after(earlier.number)
        number, heard = (
            (entries[-1][0], entries[-1][3]) if entries else (earlier.number, earlier.heard)
        )
        self.lag = max(0, self._journal.newest - number)
        self.caught_up = subscription.is_active and self.lag < READ_ENTRIES
        topics = self._address.path if subscription.is_active else earlier.filter
        self._position_now = position = MqttPosition(number, topics, heard)
        messages, losses = [], []
        for entry in entries:
            if entry[1] is None:
                console.say(f"{self._address}: {(gap := entry[2].decode())}")
                losses.append(Reject(str(self._address), entry[0], gap, "", "offset"))
            elif self._filters and not _is_taken(entry[1], self._filters):
                losses.append(self._foreign(entry[0], entry[1], entry[2]))
            else:
                messages.append(entry)
        found = []
        if messages:
            numbers, keys, payloads, arrivals = map(list, zip(*messages, strict=True))
            found.append(Messages(str(self._address), payloads, numbers, keys, arrivals))
        return self.decoded(found, {} if position == earlier else {MQTT: position}, losses)

    def committed(self) -> None:
        self._journal.drop_through((self._notes.get(MQTT) or MqttPosition()).number)

    def last_poll(self) -> Poll:
        self._subscription.close()
        return self.poll(0)

    def close(self) -> None:
        self._subscription.close()
        self._journal.close()

    def _foreign(self, number: int, topic: bytes, payload: bytes) -> Reject:
        reason = (
            f"its topic {raw_text(topic)!r} is outside the filter, so another client has "
            "subscribed with this client_id: give this job a new one"
        )
        return Reject(str(self._address), number, reason, raw_text(payload), "offset")


@lru_cache(maxsize=1 << 16)
def _is_taken(topic: bytes, filters: tuple[str, ...]) -> bool:
    levels = topic.decode(errors="replace").split("/")
    # Brokers have their own prefixes that begin with $, and take them off.
    return any(own[0][:1] == "$" or overlap(own, levels) for own in map(filter_levels, filters))
