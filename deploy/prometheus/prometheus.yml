global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: fuseboard
    # For a board with an `admin_key`, add: authorization: {credentials_file: FILE}
    static_configs:
      - targets: [fuseboard:7071]
