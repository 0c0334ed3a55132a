# docs/guides/service.md says how to start this, and what goes in .env.

x-auditor: &auditor
  build: .
  init: true
  restart: unless-stopped
  environment:
    AUDITOR_HOME: /data
    AUDITOR_DATABASE_URL: postgresql://auditor@postgres:5432/auditor
    PGPASSWORD: ${POSTGRES_PASSWORD:?Set it in .env}
    AUDITOR_BROKER_URL: redis://:${REDIS_PASSWORD:?Set it in .env}@redis:6379/0
    AUDITOR_ALLOWED_ROOTS: "${RUNS:?Set it in .env}:${BUCKETS:-}"
    HF_HOME: /cache
    # These come from .env where it has them.
    AUDITOR_ALLOWED_HUB: ${AUDITOR_ALLOWED_HUB:-}
    AUDITOR_PUBLIC_URL: ${AUDITOR_PUBLIC_URL:-}
    AUDITOR_WEBHOOK_URL: ${AUDITOR_WEBHOOK_URL:-}
    AUDITOR_WEBHOOK_SECRET: ${AUDITOR_WEBHOOK_SECRET:-}
    AUDITOR_APPRISE_URL: ${AUDITOR_APPRISE_URL:-}
    AUDITOR_HEARTBEAT_URL: ${AUDITOR_HEARTBEAT_URL:-}
    AUDITOR_ARTIFACTS: ${AUDITOR_ARTIFACTS:-}
    AWS_ACCESS_KEY_ID:
    AWS_SECRET_ACCESS_KEY:
    AWS_DEFAULT_REGION:
    AWS_ENDPOINT_URL:
    HF_TOKEN: ${HF_TOKEN:-}
    WANDB_API_KEY: ${WANDB_API_KEY:-}
  volumes:
    - data:/data
    - models:/cache
    # At the same path as on the host, so that an adapter finds its base model.
    - ${RUNS:?Set it in .env}:${RUNS:?Set it in .env}:ro
  depends_on:
    migrate: { condition: service_completed_successfully }
    redis: { condition: service_healthy }
  healthcheck:
    test: [CMD, auditor, health]
    interval: 60s
    timeout: 30s
    start_period: 120s

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: auditor
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set it in .env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, which the image's temporary first server doesn't listen on.
      test: [CMD, pg_isready, --host, "127.0.0.1", --port, "5432", --username, auditor]
      interval: 5s
      retries: 20

  redis:
    image: redis:7
    restart: unless-stopped
    # It keeps nothing, since the database has every job.
    command: [redis-server, --bind, "0.0.0.0", --port, "6379", --save, "", --requirepass, "${REDIS_PASSWORD:?Set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?Set it in .env}
    healthcheck:
      test: [CMD, redis-cli, -e, -p, "6379", ping]
      interval: 5s
      retries: 20

  migrate:
    <<: *auditor
    command: [auditor, migrate]
    restart: "no"
    depends_on:
      postgres: { condition: service_healthy }
    healthcheck: { disable: true }

  api:
    <<: *auditor
    command: [auditor, serve, --host, "0.0.0.0", --port, "8000"]
    ports:
      - ${API_ADDRESS:-127.0.0.1:8000}:8000
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 15s
      timeout: 15s
      start_period: 60s

  scheduler:
    <<: *auditor
    command: [auditor, watch]

  worker:
    <<: *auditor
    command: [auditor, worker, --queue, cpu, --queue, judge]
    stop_grace_period: 5m

  gpu-worker:
    <<: *auditor
    profiles: [gpu]
    command: [auditor, worker, --queue, cuda]
    stop_grace_period: 5m
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }

volumes:
  database:
  data:
  models:
