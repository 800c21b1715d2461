# Goes in /etc/fuseboard/. Both ports are on loopback, and variables come from the file `environment`.
store: /var/lib/fuseboard               # the only folder that the unit may write
admin_key: ${ADMIN_KEY}

upstreams:
  gpt-4o: {api: openai, model: gpt-4o, api_key: "${OPENAI_API_KEY}", timeout: 20s}

agents:
  chat:
    upstreams: [gpt-4o]
    deadline: 60s                       # if you raise it, raise TimeoutStopSec too

pipelines:
  documents:
    stages: [chat]
