# One machine: a Collector in front of two workbench servers on PostgreSQL, Jaeger, Prometheus and Grafana.
# Ports open on loopback only. Make the secrets once, start it, and make a token to sign in with:
#
#   (umask 077; for name in POSTGRES_PASSWORD SPANLOOM_WORKBENCH_TOKEN SPANLOOM_HASH_KEY; do
#     echo "$name=$(openssl rand -hex 32)"; done > .env)
#   docker compose up --detach
#   docker compose exec workbench-1 spanloom token create --role admin
#
# If your applications have a SPANLOOM_HASH_KEY, put that one in .env, so that a user's id finds their tasks.
name: spanloom

x-spanloom: &spanloom
  build:
    context: ../../..
    dockerfile: collector-config/deploy/workbench.Dockerfile
  environment: &environment
    SPANLOOM_DB: postgresql://spanloom@postgres:5432/spanloom
    PGPASSWORD: ${POSTGRES_PASSWORD:?see the top of compose.yaml}
    SPANLOOM_HASH_KEY: ${SPANLOOM_HASH_KEY:?see the top of compose.yaml}
  read_only: true
  tmpfs: [/tmp]
  mem_limit: 1g

x-workbench: &workbench
  <<: *spanloom
  command: [serve, --host=0.0.0.0, --port=4319]
  depends_on:
    collector-token: {condition: service_completed_successfully}
  networks:
    default: {aliases: [workbench]} # one name for both, so the Collector uses whichever answers
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:4319/readyz', timeout=4)"]
    interval: 10s
    start_period: 30s
  restart: unless-stopped

services:
  collector:
    build: ../..
    command: [--config=backends/jaeger.yaml, --config=backends/workbench.yaml]
    environment:
      SPANLOOM_LISTEN_HOST: 0.0.0.0
      SPANLOOM_METRICS_HOST: 0.0.0.0
      JAEGER_OTLP_ENDPOINT: http://jaeger:4318
      SPANLOOM_WORKBENCH_ENDPOINT: http://workbench:4319
      SPANLOOM_WORKBENCH_TOKEN: ${SPANLOOM_WORKBENCH_TOKEN:?see the top of compose.yaml}
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
    volumes: [queue:/var/lib/spanloom]
    mem_limit: 2g
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: spanloom
      POSTGRES_DB: spanloom
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?see the top of compose.yaml}
    volumes: [postgres:/var/lib/postgresql/data]
    shm_size: 256m
    healthcheck:
      # Over TCP, since the image first runs a server of its own on the socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --port=5432, --username=spanloom]
      interval: 5s
      start_period: 60s
    restart: unless-stopped

  # Creates or migrates the tables, registers the Collector's token, and ends.
  collector-token:
    <<: *spanloom
    command: [token, create, --role=ingest, --name=collector, --from-env=SPANLOOM_WORKBENCH_TOKEN]
    environment:
      <<: *environment
      SPANLOOM_WORKBENCH_TOKEN: ${SPANLOOM_WORKBENCH_TOKEN:?see the top of compose.yaml}
    depends_on:
      postgres: {condition: service_healthy}

  workbench-1:
    <<: *workbench
    ports: ["127.0.0.1:4319:4319"]

  workbench-2:
    <<: *workbench
    ports: ["127.0.0.1:4320:4319"]

  jaeger:
    image: jaegertracing/jaeger:2.12.0
    ports: ["127.0.0.1:16686:16686"]

  prometheus:
    image: prom/prometheus:v3.5.0
    command: [--config.file=/etc/prometheus/prometheus.yaml, --enable-feature=exemplar-storage]
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yaml:ro
      - ../../monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana-datasources.yaml:/etc/grafana/provisioning/datasources/spanloom.yaml:ro
      - ./grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/spanloom.yaml:ro
      - ../../monitoring/dashboard.json:/etc/grafana/dashboards/spanloom.json:ro

volumes:
  postgres:
  queue:
