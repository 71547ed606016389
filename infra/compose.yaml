name: mmflow

# These keys are not called AWS_* in .env, because the shell's variables would override them.
x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?see infra/README.md}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?see infra/README.md}

x-node-environment: &node-environment
  <<: *s3-keys
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_REGION: us-east-1
  RAY_AUTH_MODE: token
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?see infra/README.md}

x-node: &node
  build:
    context: ..
    dockerfile: infra/Dockerfile
    target: node
  environment: *node-environment
  init: true  # Ray leaves orphans to be reaped
  shm_size: 2gb  # Ray's object store lives there
  restart: unless-stopped

services:
  head:
    <<: *node
    command: >-
      ray start --head --block --port=6379 --num-cpus=0 --dashboard-host=0.0.0.0
      --disable-usage-stats
    environment:
      <<: *node-environment
      MLFLOW_TRACKING_URI: http://mlflow:5000
      MLFLOW_TRACKING_USERNAME: admin
      MLFLOW_TRACKING_PASSWORD: ${MLFLOW_PASSWORD:?see infra/README.md}
    ports: ["127.0.0.1:8265:8265"]
    healthcheck:
      test: [CMD, wget, -qO-, "http://127.0.0.1:8265/api/gcs_healthz"]
      interval: 5s
      start_period: 2m
    depends_on:
      bucket: {condition: service_completed_successfully}
      mlflow: {condition: service_healthy}

  worker:
    <<: *node
    # Unless told, each replica would claim every core of the host.
    command: ray start --address=head:6379 --block --num-cpus=${WORKER_CPUS:-2}
    deploy:
      replicas: 2
    depends_on:
      head: {condition: service_healthy}

  mlflow:
    build:
      context: ..
      dockerfile: infra/Dockerfile
      target: mlflow
    command: >-
      mlflow server --app-name=basic-auth --host=0.0.0.0 --port=5000 --workers=2
      --allowed-hosts=mlflow:5000,localhost:*,127.0.0.1:*
      --backend-store-uri=postgresql+psycopg2://mlflow@postgres/mlflow
      --serve-artifacts --artifacts-destination=artifacts
    environment:
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_PASSWORD:?see infra/README.md}
      MLFLOW_AUTH_CONFIG_PATH: /etc/mlflow-auth.ini
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_SECRET_KEY:?see infra/README.md}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"  # idle processes that mmflow has no use for
      PGPASSWORD: ${POSTGRES_PASSWORD:?see infra/README.md}  # in the URI, `ps` would show it
    configs:
      - {source: mlflow-auth, target: /etc/mlflow-auth.ini}
    volumes: ["artifacts:/home/mmflow"]
    ports: ["127.0.0.1:5000:5000"]
    restart: unless-stopped
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - from urllib.request import urlopen; urlopen("http://127.0.0.1:5000/health")
      interval: 5s
      start_period: 2m
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?see infra/README.md}
    volumes: ["postgres:/var/lib/postgresql/data"]
    restart: unless-stopped
    healthcheck:
      # Over TCP, because the server that first fills the volume answers on its socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]
      interval: 5s
      start_period: 1m

  s3:
    image: chrislusf/seaweedfs:4.18
    # The master, filer and volume servers ask for no key, so they stay on the container's loopback.
    command: >-
      server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1
      -volume.max=0 -master.volumeSizeLimitMB=1024 -master.volumePreallocate=false
      -master.telemetry=false
      -s3 -s3.ip.bind=0.0.0.0 -s3.port=8333 -s3.port.iceberg=0 -s3.iam=false
    environment: *s3-keys
    volumes: ["s3:/data"]
    ports: ["127.0.0.1:8333:8333"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, wget, -qO-, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      start_period: 1m

  bucket:
    <<: *node
    command:
      - python
      - -c
      - import s3fs; s3fs.S3FileSystem().makedirs("mmflow", exist_ok=True)
    restart: "no"
    depends_on:
      s3: {condition: service_healthy}

configs:
  mlflow-auth:
    content: |
      [mlflow]
      admin_username = admin
      default_permission = READ
      database_uri = postgresql+psycopg2://mlflow@postgres/mlflow

volumes:
  artifacts:
  postgres:
  s3:
