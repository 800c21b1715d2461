defaults:
  timeout: 10s
  breaker: {open_for: 5s}

upstreams:
  parser: {url: "${PARSER_URL:-http://127.0.0.1:8001}"}
  extractor: {url: "${EXTRACTOR_URL:-http://127.0.0.1:8002}"}
  summariser: {url: "${SUMMARISER_URL:-http://127.0.0.1:8003}"}

agents:
  parser: {upstreams: [parser]}
  extractor: {upstreams: [extractor]}
  summariser: {upstreams: [summariser]}

pipelines:
  contracts:
    stages:
      - parser                                            # a PDF in, its text out
      - extractor                                         # parties, dates and amounts
      - {agent: summariser, input: [parser, extractor]}   # gets both answers in one object
    concurrency: 4
