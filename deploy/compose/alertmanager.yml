# Alerts show on Alertmanager's own page. Give the receiver a `slack_configs`, `pagerduty_configs`
# or `webhook_configs` to send them on.
route:
  receiver: on-call
  # One page for all the incidents of a cause, and a new one when it rises or worsens.
  group_by: [alertname, namespace, model, cause, severity, worsening]
  group_wait: 5s
receivers:
  - name: on-call
