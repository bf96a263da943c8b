"""PostgreSQL, Kafka Connect and Debezium at their defaults, against a join in SQL."""

import pytest

from tests.support.agent import Agent
from tests.support.database import FLATTEN, Connect, Postgres
from tests.support.services import wait_until
from tests.support.upstreams import counted, drafted

CONNECTORS = {
    "whole": {},
    "flat": FLATTEN,
    "rewritten": FLATTEN
    | {
        "transforms.u.delete.tombstone.handling.mode": "rewrite",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter.schemas.enable": "false",
    },
}
TABLES = """
CREATE TABLE customers (customer_id uuid PRIMARY KEY, sex text, date_of_birth date);
CREATE TABLE decisions (
    application_id text PRIMARY KEY, customer_id uuid, approved boolean, decided_at timestamptz
);
CREATE TABLE loans (
    application_id text PRIMARY KEY, status text, default_flag numeric(1), closed_at timestamp
);
INSERT INTO customers SELECT md5('c' || n)::uuid, (ARRAY['female', 'male'])[1 + n % 2],
    current_date - 7000 - n * 37 FROM generate_series(1, 500) n;
INSERT INTO decisions SELECT 'a' || n, md5('c' || 1 + n % 500)::uuid, n % 7 > 2,
    now() - interval '10 days' - n * interval '10 minutes' FROM generate_series(1, 900) n;
INSERT INTO loans SELECT application_id, status, (status = 'charged_off')::int,
    CASE WHEN status <> 'current' THEN decided_at + interval '20 hours' END
FROM decisions, LATERAL (
    SELECT (ARRAY['paid', 'paid', 'charged_off', 'paid', 'current'])[
        1 + substr(application_id, 2)::int % 11 % 5
    ] AS status
) chosen;
"""
CHANGES = """
UPDATE loans SET status = 'charged_off', default_flag = 1, closed_at = closed_at - interval '1 hour'
    WHERE application_id LIKE '%1';
UPDATE loans SET status = NULL, default_flag = NULL WHERE application_id LIKE '%2';
UPDATE loans SET status = 'current', closed_at = NULL WHERE application_id LIKE '%33';
DELETE FROM loans WHERE application_id LIKE '%4';
INSERT INTO loans SELECT application_id, 'paid', 0, decided_at FROM decisions
    WHERE application_id LIKE '%44';
UPDATE decisions SET approved = NOT approved WHERE application_id LIKE '%55';
UPDATE customers SET sex = 'female' WHERE customer_id::text LIKE 'a%';
DELETE FROM customers WHERE customer_id::text LIKE 'b%';
"""
GROUPS = {
    "sex": "sex",
    "age": "(ARRAY['<25', '25-40', '40-60', '>=60'])[1 + width_bucket("
    "extract(year FROM age(decided_at::date, date_of_birth))::int, ARRAY[25, 40, 60])]",
}
COUNTS = ("predictions", "favourable", "tp", "fp", "fn", "tn")


def joined(database, attribute, good):
    found = database.rows(f"""
        SELECT coalesce({GROUPS[attribute]}, '(missing)') AS name, ARRAY[
            count(*), count(*) FILTER (WHERE approved),
            count(*) FILTER (WHERE approved AND good),
            count(*) FILTER (WHERE approved AND NOT good),
            count(*) FILTER (WHERE NOT approved AND good),
            count(*) FILTER (WHERE NOT approved AND NOT good)
        ] AS counts
        FROM decisions LEFT JOIN customers USING (customer_id)
        LEFT JOIN (SELECT application_id, {good} AS good FROM loans) known USING (application_id)
        GROUP BY 1
    """)
    return {row["name"]: row["counts"] for row in found}


@pytest.fixture
def database(tmp_path, broker):
    with Postgres(tmp_path / "postgres") as database, Connect(tmp_path / "connect") as connect:
        database.start().run(TABLES)
        connect.start(broker, database, CONNECTORS)
        yield database


def test_drafted_configs_count_as_sql_does(database, broker, tmp_path):
    models, good = {}, {}
    for name in CONNECTORS:
        topics = [f"{name}.public.{table}" for table in ("decisions", "loans", "customers")]
        for topic, size in zip(topics, (900, 900, 500), strict=True):
            wait_until(lambda t=topic, n=size: sum(broker.ends(t).values()) == n, topic)
        flags = zip(("--topic", "--outcomes-topic", "--people-topic"), topics, strict=True)
        answers = ["--decision", "approved=true", "--outcome", "status=paid"]
        models[name] = drafted(broker, tmp_path, *(a for f in flags for a in f), *answers)
        good[name] = "nullif(status, 'current') = 'paid'"
    # A config that knows no envelope, on a NUMERIC column.
    models["spelled"] = {
        "predictions": models["flat"]["predictions"],
        "outcomes": {
            "topic": "flat.public.loans",
            "id": "payload.application_id",
            "result": {"field": "payload.default_flag", "favourable": [0]},
            "delay": "1d",
        },
        "people": {"topic": "flat.public.customers", "id": "payload.customer_id"}
        | {"match": "subject"},
        "attributes": {
            "sex": "payload.sex",
            "age": {"born": "payload.date_of_birth", "bins": [25, 40, 60]},
        },
    }
    good["spelled"] = "default_flag = 0"
    models = {name: model | {"min_group_size": 1} for name, model in models.items()}

    def equal_to_sql():
        wanted = {(m, a): joined(database, a, good[m]) for m in models for a in GROUPS}
        return agent.until(
            lambda report: {key: counted(report, *key, COUNTS) for key in wanted} == wanted, wanted
        )

    with Agent(tmp_path / "agent", broker.address, models) as agent:
        agent.start()
        late = [each for each in equal_to_sql()["blind_alerts"] if "Late" in each["name"]]
        assert [each for each in late if each["model"] in CONNECTORS] == []
        database.run(CHANGES)
        assert not any(row["rejected"] for row in equal_to_sql()["events"])
