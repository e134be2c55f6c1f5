# A scheduler and workers on one machine. From the repository's root:
#   docker compose -f deploy/compose.yaml up --detach --build
#   docker compose -f deploy/compose.yaml run --rm job
name: l1dist

x-l1dist: &l1dist
  image: l1dist:1.3.0
  pull_policy: never
  init: true
  # The owner of the job folder, so that results can be written there.
  user: "${L1DIST_USER:-1000:1000}"
  # The driver and the workers must find input, scratch and output at the same path.
  volumes:
    - "${L1DIST_JOBS:-../jobs}:/jobs"
    # The model that embeds texts is downloaded once, for all containers.
    - "models:/var/cache/l1dist/huggingface"

services:
  scheduler:
    <<: *l1dist
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [dask, scheduler, --port, "8786", --dashboard-address, ":8787"]
    # Only the dashboard is published. Port 8786 runs any code that is sent to it.
    ports:
      - "127.0.0.1:8787:8787"
    restart: unless-stopped

  worker:
    <<: *l1dist
    # One single-thread process a core: the neighbour search uses one thread a process.
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "1", --memory-limit, 4GiB]
    deploy:
      replicas: 4
    depends_on: [scheduler]
    restart: unless-stopped

  job:
    <<: *l1dist
    profiles: [job]
    command: [l1dist, run, /jobs/nightly.toml, --set, "dask.scheduler=tcp://scheduler:8786"]
    depends_on: [worker]

volumes:
  models:
