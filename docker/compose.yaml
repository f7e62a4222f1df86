# The API, two pools of workers, Redis and PostgreSQL. The API starts only once a key exists: see docs/operations.md.
name: posterity

x-posterity: &posterity
  image: posterity
  pull_policy: never
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 40s # longer than POSTERITY_DRAIN_SECONDS

x-settings: &settings
  POSTERITY_DATABASE_URL: postgresql://posterity@postgres:5432/posterity
  PGPASSWORD: &password ${POSTGRES_PASSWORD:?choose a password for the database}
  POSTERITY_BROKER_URL: redis://redis:6379/0
  POSTERITY_DRAIN_SECONDS: "25"

x-after-migration: &after-migration
  migrate: {condition: service_completed_successfully}
  redis: {condition: service_healthy}

services:
  migrate:
    <<: *posterity
    command: [migrate]
    environment: *settings
    depends_on:
      postgres: {condition: service_healthy}

  api:
    <<: *posterity
    command: [serve]
    environment:
      <<: *settings
      POSTERITY_HOST: 0.0.0.0
      POSTERITY_PORT: "8000"
    ports: ["127.0.0.1:8000:8000"]
    depends_on: *after-migration
    restart: unless-stopped
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - >-
          import http.client; api = http.client.HTTPConnection('127.0.0.1:8000');
          api.request('GET', '/health/ready'); exit(api.getresponse().status != 204)
      interval: 10s
      timeout: 5s
      start_period: 1m

  worker:
    <<: *posterity
    command: [worker]
    environment:
      <<: *settings
      # The defaults follow the host's cores and memory, and not the container's limits.
      POSTERITY_WORKERS: "1"
      POSTERITY_THREADS: "2"
      POSTERITY_JOB_MEGABYTES: "3072"
      POSTERITY_HEARTBEAT_FILE: /tmp/heartbeat
    mem_limit: 4g
    deploy: {replicas: 2}
    depends_on: *after-migration
    restart: unless-stopped
    healthcheck:
      test: [CMD, sh, -c, 'find "$$POSTERITY_HEARTBEAT_FILE" -mmin -1 | grep -q .']
      interval: 10s
      timeout: 5s
      start_period: 10m # on another CPU, it first compiles the kernels

  redis:
    image: redis:7
    command: [redis-server, --save, ""] # it carries only hints
    restart: unless-stopped
    healthcheck:
      test: [CMD, redis-cli, -p, "6379", ping]
      interval: 5s

  postgres:
    image: postgres:16
    environment:
      POSTGRES_USER: posterity
      POSTGRES_DB: posterity
      POSTGRES_PASSWORD: *password
    volumes: ["store:/var/lib/postgresql/data"]
    restart: unless-stopped
    healthcheck:
      # Over TCP, since a temporary server answers on the socket while the database is being made.
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, posterity]
      interval: 5s
      start_period: 1m

volumes:
  store:
