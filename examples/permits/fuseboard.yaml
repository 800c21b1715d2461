upstreams:
  orders-db:
    api: none                 # nothing is sent to it; it only lends permits
    timeout: 10s              # a permit that is not reported by then has timed out
    breaker: {consecutive_failures: 3, open_for: 5s, probes: 1}
    bulkhead: {max_concurrent: 20}
