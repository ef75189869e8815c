# NOT RUN: only its syntax has been checked. A fleet for development, on Temporal's dev server. In this folder:
#   export HAMES_MODEL=PROVIDER/NAME HAMES_API_KEY=… HAMES_FLEET_SECRET=$(openssl rand -hex 32) PASSWORD=$(openssl rand -hex 16)
#   docker compose up --detach && docker compose exec gateway hames-fleet token dev
x-fleet: &fleet
  build: { context: ../.., dockerfile: crates/hames-fleet/Containerfile }
  environment:
    HAMES_DATABASE_URL: postgres://postgres:${PASSWORD:?}@postgres/postgres?sslmode=disable
    HAMES_FLEET_SECRET: ${HAMES_FLEET_SECRET:?}
    TEMPORAL_ADDRESS: temporal:7233
    HAMES_MODEL: ${HAMES_MODEL:?}
    HAMES_API_KEY:
  configs: [{ source: fleet, target: /etc/hames/fleet.toml }]
  depends_on: [postgres, temporal]
  init: true
  # It ends if the database or Temporal is not up yet.
  restart: on-failure

services:
  postgres:
    image: postgres:17
    environment: { POSTGRES_PASSWORD: "${PASSWORD:?}" }
    volumes: ["postgres:/var/lib/postgresql/data"]
  temporal:
    image: temporalio/temporal
    command: server start-dev --ip 0.0.0.0 --db-filename /home/temporal/temporal.db
    volumes: ["temporal:/home/temporal"]
    ports: ["127.0.0.1:8233:8233"]
  gateway:
    <<: *fleet
    command: gateway --http 0.0.0.0:8080
    ports: ["127.0.0.1:8080:8080"]
  worker:
    <<: *fleet
    command: worker
    deploy: { replicas: 2 }
    stop_grace_period: 75s
    # The sandbox makes namespaces of its own, which a container's default profiles forbid.
    security_opt: [seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]

configs:
  fleet:
    content: "[tenants.dev]"

volumes:
  postgres:
  temporal:
