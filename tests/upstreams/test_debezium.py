"""PostgreSQL, Kafka Connect and Debezium, as they come and mended, against a join in SQL."""

import pytest

from tests.support.agent import Agent, rows
from tests.support.database import CONVERTER, FLATTEN, Connect, Postgres
from tests.support.manual import DOCS, blocks_of
from tests.support.onboarding import command
from tests.support.services import wait_until
from tests.support.upstreams import counted, drafted

pytestmark = pytest.mark.service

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


PUBLIC = "decisions LEFT JOIN customers USING (customer_id)"


def joined(database, attribute, good, decisions=PUBLIC, outcomes="loans"):
    found = database.rows(f"""
        SELECT coalesce({GROUPS[attribute]}, '(missing)') AS name, ARRAY[
            count(*), count(*) FILTER (WHERE approved),
            count(*) FILTER (WHERE approved AND good),
            count(*) FILTER (WHERE approved AND NOT good),
            count(*) FILTER (WHERE NOT approved AND good),
            count(*) FILTER (WHERE NOT approved AND NOT good)
        ] AS counts
        FROM {decisions}
        LEFT JOIN (SELECT application_id, {good} AS good FROM {outcomes}) known
        USING (application_id)
        GROUP BY 1
    """)
    return {row["name"]: row["counts"] for row in found}


PARTITIONED = {
    "topic.creation.default.partitions": 3,
    "topic.creation.default.replication.factor": 1,
}
LOSSY_CONNECTORS = {
    "default": PARTITIONED | {"schema.include.list": "plain"},
    "structured": {"table.include.list": "plain.decisions", "time.precision.mode": "structured"},
    "millis": {"table.include.list": "plain.decisions", "time.precision.mode": "connect"},
    "mended": PARTITIONED
    | {
        "schema.include.list": "logged",
        "value.converter": CONVERTER,
        "value.converter.replace.null.with.default": "false",
        "skipped.operations": "none",
        "time.precision.mode": "isostring",
    },
}
LOSSY_TABLES = """
CREATE SCHEMA {schema}; SET search_path = {schema};
CREATE TABLE decisions (
    application_id text PRIMARY KEY, approved boolean, features jsonb, note text,
    date_of_birth date, decided_at timestamp
);
CREATE TABLE reviews (application_id text PRIMARY KEY, review jsonb, note text);
CREATE TABLE loans (
    row_id int PRIMARY KEY, application_id text, repaid boolean, charged_off boolean DEFAULT false
);
ALTER TABLE decisions REPLICA IDENTITY {identity}, ALTER features SET STORAGE EXTERNAL;
ALTER TABLE reviews REPLICA IDENTITY {identity}, ALTER review SET STORAGE EXTERNAL;
ALTER TABLE loans REPLICA IDENTITY {identity};
INSERT INTO decisions SELECT 'a' || n, n % 7 > 2,
    jsonb_build_object('sex', (ARRAY['female', 'male'])[1 + n % 2], 'essay', repeat('x', 3000)),
    NULL, current_date - 7000 - n * 61, (now() - interval '2 hours') AT TIME ZONE 'Asia/Tokyo'
FROM generate_series(1, 300) n;
INSERT INTO reviews SELECT 'a' || n,
    jsonb_build_object('good', n % 5 > 1, 'essay', repeat('x', 3000))
FROM generate_series(1, 300) n;
INSERT INTO loans SELECT n, 'a' || n, n % 5 > 0, CASE WHEN n % 3 = 0 THEN n % 9 = 0 END
FROM generate_series(1, 300) n;
"""
LOSSY_CHANGES = """
SET search_path = {schema};
UPDATE decisions SET note = 'seen' WHERE NOT approved;
UPDATE decisions SET approved = NOT approved WHERE application_id LIKE '%1';
UPDATE reviews SET note = 'seen' WHERE application_id < 'a2';
UPDATE loans SET row_id = row_id + 1000;
UPDATE loans SET row_id = row_id + 1000, repaid = NOT repaid WHERE application_id LIKE '%2';
"""
SCHEMAS = {"plain": "DEFAULT", "logged": "FULL"}
"""Each with its tables' replica identity."""


def the_guides_connector():
    blocks = blocks_of(DOCS / "guides/debezium.md")
    [properties] = [block.text for block in blocks if block.language == "properties"]
    return dict(line.split("=") for line in properties.splitlines() if not line.startswith("#"))


@pytest.fixture(scope="module")
def database(tmp_path_factory, broker):
    folder = tmp_path_factory.mktemp("debezium")
    connectors = CONNECTORS | {"db": the_guides_connector()}
    public = {name: own | {"schema.include.list": "public"} for name, own in connectors.items()}
    with Postgres(folder / "postgres") as database, Connect(folder / "connect") as connect:
        database.start().run(TABLES)
        for schema, identity in SCHEMAS.items():
            database.run(LOSSY_TABLES.format(schema=schema, identity=identity))
        connect.start(broker, database, public | LOSSY_CONNECTORS)
        yield database


def test_the_guide_works_as_it_says(database, broker, reader):
    for table, size in {"decisions": 900, "loans": 900, "customers": 500}.items():
        topic = f"db.public.{table}"
        wait_until(lambda t=topic, n=size: sum(broker.ends(t).values()) >= n, topic)
    reader.replacements["broker:9092"] = broker.address
    reader.follow(DOCS / "guides/debezium.md")
    assert "envelope: debezium" in reader.output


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


def lossy_model(prefix, topic, field, favourable):
    stream = {"envelope": "debezium", "id": "application_id"}
    return {
        "predictions": stream
        | {
            "topic": f"{prefix}.decisions",
            "time": {"field": "decided_at", "timezone": "Asia/Tokyo"},
            "decision": {"field": "approved", "favourable": True},
        },
        "outcomes": stream
        | {"topic": topic, "result": {"field": field, "favourable": favourable}, "delay": "1h"},
        "attributes": {
            "sex": "features.sex",
            "age": {"born": "date_of_birth", "bins": [25, 40, 60]},
        },
        "min_group_size": 1,
    }


def test_what_the_defaults_lose_is_kept_or_named_and_their_mends_lose_nothing(
    database, broker, tmp_path
):
    reviewed = "reviews", "review.good", True, "(review->>'good')::boolean"
    moved = "loans", "repaid", True, "repaid"
    nullable = "loans", "charged_off", False, "NOT charged_off"
    models, oracles = {}, {}
    for name, prefix, (table, field, favourable, good) in [
        ("large", "default.plain", reviewed),
        ("moved", "default.plain", moved),
        ("nulls", "default.plain", (*nullable[:3], "NULL::boolean")),
        ("structured", "structured.plain", moved),
        ("millis", "millis.plain", moved),
        ("mended-large", "mended.logged", reviewed),
        ("mended-moved", "mended.logged", moved),
        ("mended-nulls", "mended.logged", nullable),
    ]:
        schema = prefix.partition(".")[2]
        topic = f"{'default' if schema == 'plain' else 'mended'}.{schema}.{table}"
        models[name] = lossy_model(prefix, topic, field, favourable)
        decisions = f"""(
            SELECT application_id, approved, date_of_birth, features->>'sex' AS sex,
                decided_at AT TIME ZONE 'Asia/Tokyo' AS decided_at FROM {schema}.decisions
        ) decisions"""
        oracles[name] = good, decisions, f"{schema}.{table}"
        for stream in (topic, f"{prefix}.decisions"):
            wait_until(lambda t=stream: sum(broker.ends(t).values()) == 300, stream)

    def initialise(prefix):
        file = tmp_path / f"{prefix}.yaml"
        topics = ["--topic", f"{prefix}.decisions", "--outcomes-topic", f"{prefix}.loans"]
        answers = ["--decision", "approved=true", "--outcome", "charged_off=false"]
        said, error = command("init", "--kafka", broker.address, "-o", file, *topics, *answers)
        assert not error, error
        return said, file

    said, file = initialise("default.plain")
    assert "replace.null.with.default=false" in said
    assert "# keeps_nulls: true" in file.read_text()
    assert "replace.null.with.default=false" in command("check", "-c", file)[0]
    assert "\n      keeps_nulls: true" in initialise("mended.logged")[1].read_text()
    models["mended-nulls"]["outcomes"]["keeps_nulls"] = True

    def equal_to_sql(report):
        return all(counted(report, *key, COUNTS) == counts for key, counts in wanted.items())

    def rejected(report):
        events = report["events"]
        return {(row["model"], reason) for row in events for reason in row["rejected"]}

    def has_read(topic, model):
        total = sum(broker.ends(topic).values())

        def is_read(report):
            [row] = rows(report["events"], model=model, stream="outcomes")
            fates = (*row["rejected"].values(), *row["skipped"].values())
            return row["accepted"] + sum(fates) == total

        return is_read

    with Agent(tmp_path / "agent", broker.address, models) as agent:
        agent.start()
        for schema in SCHEMAS:
            database.run(LOSSY_CHANGES.format(schema=schema))
        wanted = {(m, a): joined(database, a, *oracles[m]) for m in models for a in GROUPS}
        # The last change of all is to `repaid`, so these counts come only after every other.
        agent.until(equal_to_sql, wanted)
        report = agent.until(has_read("default.plain.reviews", "large"), "the reviews")
        assert equal_to_sql(report)
        surrogate_keys = ("moved", "nulls", "structured", "millis")
        assert rejected(report) == {
            ("large", "unavailable_value"),
            ("nulls", "null_or_default"),
            *((model, "unreadable_deletion") for model in surrogate_keys),
        }
        checked = command("check", "-c", agent.config, "--model", "large")[0]
        assert checked.count("REPLICA IDENTITY FULL") == 2

        database.run("""
            TRUNCATE plain.reviews, logged.reviews;
            INSERT INTO plain.reviews VALUES ('a1', '{"good": "after the truncate"}');
        """)
        last = {("mended-large", "truncate"), ("large", "unlisted_result")}
        report = agent.until(lambda report: last <= rejected(report), "the truncate")
        assert ("large", "truncate") not in rejected(report)

        def has_alert(model, mend):
            return lambda report: any(
                mend in alert["summary"] for alert in rows(report["blind_alerts"], model=model)
            )

        agent.until(has_alert("large", "REPLICA IDENTITY FULL"), "the large column's mend")
        agent.until(has_alert("nulls", "replace.null.with.default"), "the default's mend")
