global:
  scrape_interval: 2s
  evaluation_interval: 2s

rule_files: [prometheus-rules.yml]

scrape_configs:
  - job_name: colcache
    static_configs:
      - targets: ["127.0.0.1:9464"]
