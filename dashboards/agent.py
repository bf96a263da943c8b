"""The agents' own health. Each has its own line here, so that a pair can be compared."""

from dashboards import panels
from dashboards.fleet import blind_alerts
from dashboards.queries import EVALUATED

STATES = {1: ("Evaluating", "green"), 0: ("Starting or stuck", "red"), -1: ("Gone", "purple")}
STREAM = "{{model}} {{stream}} on {{instance}}"
# Other programs export the same `process_` names.
AGENTS_ONLY = "and on (job, instance) fairmon_current"
GAPS = "sum by (instance) (fairmon_stream_gaps)"


def agent():
    board = panels.board("fairmon-agent", "Agent health", "Lag, rejects, cost and deliveries.")
    for panel in (*_state(), *_reading(), *_cost(), *_deliveries()):
        board.with_panel(panel)
    return board


def _state():
    def each(query):
        return f"max by (namespace, instance) ({query})"

    gone = "group by (namespace, instance) (present_over_time(fairmon_current[1d]))"
    state = f"{each('fairmon_current')} or -{gone}"
    running = (
        "fairmon_build_info * on (job, instance) group_left (hash) fairmon_config_info "
        "or on (job, instance) fairmon_build_info"
    )
    agents = panels.rows(
        "Agents",
        "One that is no longer scraped stays here for a day. A pair should have one config hash.",
        ["namespace", "instance", "version", "hash"],
        {
            "State": f"({state}) * on (namespace, instance) group_left (version, hash) "
            f"topk by (namespace, instance) (1, {running}) or on (namespace, instance) ({state})",
            "Last evaluation": f"time() - {each(EVALUATED)}",
            "Config": each("fairmon_config_last_reload_successful"),
            "Failing models": "sum by (namespace, instance) (fairmon_model_failing)",
        },
        span=24,
        order="State",
        lead=1,
    )
    configs = {1: ("In force", "green"), 0: ("Change refused", "red")}
    return [
        agents.height(8)
        .override_by_name("State", panels.coloured(STATES))
        .override_by_name("Config", panels.coloured(configs))
        .override_by_name("Last evaluation", panels.column(unit="s", decimals=0)),
        blind_alerts().span(24).height(5),
    ]


def _reading():
    def most(query, by):
        """Ten lines can be told apart. They are chosen once, or each step would bring others."""
        found = f"max by (namespace, model, stream, {by}) ({query})"
        return f"{found} and topk(10, max_over_time({found}[$__range:] @ end()))"

    rejected = "rate(fairmon_rejected_events_total[$__rate_interval])"
    accepted = 'rate(fairmon_events_total{result="accepted"}[$__rate_interval])'
    left_out = 'rate(fairmon_events_total{result!="accepted"}[$__rate_interval])'
    share = f"{rejected} / ({rejected} + ignoring (result) {accepted} > 0)"
    return [
        panels.lines(
            "Lag",
            "Records not counted yet, in the ten worst streams. In a gap the end is unknown.",
            {STREAM: most("fairmon_consumer_lag_records", "instance")},
        ),
        panels.lines(
            "Age of the newest record",
            "The ten oldest. Past `stale_after`, a stream counts as stale.",
            {STREAM: most("time() - fairmon_last_record_timestamp_seconds", "instance")},
            unit="s",
        ),
        panels.lines(
            "Events not counted, by reason",
            "The ten most. Rejected, or left out on purpose (`where`, `sample`, `tombstone`).",
            {"{{namespace}} {{model}} {{stream}}: {{result}}": most(left_out, "result")},
            unit="cps",
            empty="None reported",
        ),
        panels.lines(
            "Share rejected",
            "Of the events that were meant to be counted, the ten worst. Over 1% is a warning.",
            {STREAM: most(share, "instance")},
            unit="percentunit",
        ),
    ]


def _cost():
    cpu = f"rate(process_cpu_seconds_total[$__rate_interval]) {AGENTS_ONLY}"
    memory = f"process_resident_memory_bytes {AGENTS_ONLY}"
    return [
        panels.lines(
            title, about, {"{{instance}}": f"max by (instance) ({query})"}, unit=unit, span=8
        )
        for title, about, query, unit in [
            ("Evaluation time", "Of the last one.", "fairmon_evaluation_duration_seconds", "s"),
            ("CPU", "100% is one core.", cpu, "percentunit"),
            ("Memory", "Resident.", memory, "bytes"),
            ("Ledger size", "It levels off once rows expire.", "fairmon_ledger_bytes", "bytes"),
            ("Free disk", "Where `state_dir` is.", "fairmon_disk_free_bytes", "bytes"),
            ("Lost stretches", "Records deleted before they were read.", GAPS, "short"),
        ]
    ]


def _deliveries():
    return [
        panels.lines(
            "Deliveries",
            "By each agent. A failed one is repeated; a dropped one was refused for good.",
            {
                "{{receiver}} {{result}} from {{instance}}": "max by (receiver, result, instance) "
                "(increase(fairmon_deliveries_total[$__rate_interval]))"
            },
            empty="No receiver in `notify`",
        ),
        panels.lines(
            "Waiting in the outbox",
            "Notifications that have not been delivered yet.",
            {
                "{{receiver}} on {{instance}}": "max by (receiver, instance) "
                "(fairmon_deliveries_waiting)"
            },
            empty="No receiver in `notify`",
        ),
    ]
