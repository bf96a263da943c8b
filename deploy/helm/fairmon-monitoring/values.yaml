# What your Prometheus selects rules by, and what Grafana's sidecar selects dashboards by.
ruleLabels: {}
dashboardLabels: {grafana_dashboard: "1"}
