upstreams:
  parser:
    url: ${PARSER}
    timeout: ${TIMEOUT}
    breaker: {consecutive_failures: 3, open_for: 3s, probes: 1}
  translator:
    url: ${TRANSLATOR}
agents:
  parser:
    upstreams: [parser]
    fallback:
      static: {body: {parsed: false}}
  translator:
    upstreams: [translator]
