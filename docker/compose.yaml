# docker compose -f docker/compose.yaml up --build
# Two replicas behind HAProxy on localhost:8000, with gRPC on 8001, and Prometheus on 9090.
name: tensord

x-replica: &replica
  build: {context: .., dockerfile: docker/Dockerfile}
  command: [serve, --drain-delay=2]
  read_only: true
  cap_drop: [ALL]
  restart: unless-stopped
  stop_grace_period: 40s
  # The replicas serve the demo until the command names an hf: model, or /models is mounted.
  volumes:
    - cache:/cache
    # - ./models:/models:ro

volumes:
  cache: {}

services:
  replica1: *replica
  replica2: *replica

  haproxy:
    image: docker.io/library/haproxy:2.8
    ports: ["127.0.0.1:8000:8000", "127.0.0.1:8001:8001"]
    environment: {LISTEN_GRPC: ":8001"}
    volumes: ["./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    restart: unless-stopped
    depends_on:
      replica1: {condition: service_healthy}
      replica2: {condition: service_healthy}

  prometheus:
    image: docker.io/prom/prometheus:v2.53.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus.yml:/etc/prometheus/prometheus.yml:ro"]
    restart: unless-stopped
