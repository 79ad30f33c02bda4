global: { scrape_interval: 10s }
rule_files: [alerts.yml]
scrape_configs:
  # The rules and the dashboard take each job for one task.
  - job_name: sluicegate-shop
    static_configs: [{ targets: ['member-1:9464', 'member-2:9464'] }]
