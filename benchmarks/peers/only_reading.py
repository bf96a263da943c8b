"""A confluent-kafka consumer that reads every record's value and does nothing with it.

It is the least that any Python program pays for these records, and serves only to measure against.
"""

import json
import sys
import time

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

address, *topics, expected = sys.argv[1:]
consumer = Consumer({"bootstrap.servers": address, "group.id": "-", "enable.auto.commit": False})
consumer.assign(
    [
        TopicPartition(topic, partition, OFFSET_BEGINNING)
        for topic in topics
        for partition in consumer.list_topics(topic).topics[topic].partitions
    ]
)
began, start, read = time.monotonic(), time.process_time(), 0
while read < int(expected):
    read += len([record.value() for record in consumer.consume(2000, timeout=1)])
print(json.dumps({"cpu_seconds": time.process_time() - start, "seconds": time.monotonic() - began}))
consumer.close()
