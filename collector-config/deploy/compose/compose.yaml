# docker compose up: a Collector, Jaeger, Prometheus and Grafana for one machine. Ports open on loopback only.
name: spanloom
services:
  collector:
    build: ../..
    command: [--config=backends/jaeger.yaml]
    environment:
      SPANLOOM_LISTEN_HOST: 0.0.0.0
      SPANLOOM_METRICS_HOST: 0.0.0.0
      JAEGER_OTLP_ENDPOINT: http://jaeger:4318
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
    volumes: [queue:/var/lib/spanloom]
    mem_limit: 2g
    restart: unless-stopped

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
  queue:
