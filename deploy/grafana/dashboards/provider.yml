apiVersion: 1
providers:
  - { name: Sluicegate, options: { path: /etc/grafana/provisioning/dashboards } }
