upstreams:
  parser: {url: "${PARSER}"}
  summariser:
    url: ${SUMMARISER}
    breaker: {open_for: 2s}
agents:
  parser: {upstreams: [parser]}
  summariser: {upstreams: [summariser]}
pipelines:
  documents:
    stages: [parser, summariser]
    concurrency: 8
