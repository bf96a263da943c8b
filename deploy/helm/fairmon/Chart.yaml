apiVersion: v2
name: fairmon
description: A fairness monitor for live models. Install fairmon-monitoring once for its rules and dashboards.
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.29.0-0"
