apiVersion: v2
name: fairmon-monitoring
description: The Prometheus rules and Grafana dashboards for all of a cluster's fairmon agents.
version: 0.3.0
