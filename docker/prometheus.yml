global:
  scrape_interval: 5s

scrape_configs:
  # Each replica counts for itself, so scrape them directly and not through the balancer.
  - job_name: tensord
    static_configs:
      - targets: ["replica1:8000", "replica2:8000"]
