FROM python:3.14-slim-bookworm AS base
# Ray's launcher reads HOME from the image, and mounts files that belong to the host's user 1000.
ENV HOME=/home/mmflow \
    MLFLOW_DISABLE_TELEMETRY=true \
    RAY_USAGE_STATS_ENABLED=0
COPY requirements.txt /opt/pins.txt
RUN useradd --create-home --uid 1000 --shell /bin/bash mmflow \
    && pip install --no-cache-dir --constraint /opt/pins.txt uv
# No virtual environment: KubeRay and the launcher use login shells, which reset PATH.
ENV UV_SYSTEM_PYTHON=1 \
    UV_CONSTRAINT=/opt/pins.txt \
    UV_COMPILE_BYTECODE=1 \
    UV_NO_CACHE=1
WORKDIR /home/mmflow


FROM base AS mlflow
RUN uv pip install "mlflow[auth]" "psycopg2-binary>=2.9,<3"
USER 1000


FROM base AS node
# git is for DVC, wget for KubeRay's probes, ssh and rsync for Ray's launcher, and gcc for the
# Triton kernels that PyTorch builds on a GPU.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc git libc6-dev openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

# The pinned PyTorch brings its own CUDA libraries, so cuda needs no other base image.
ARG DEVICE=cpu
# Dependencies come first, so that an edit to mmflow does not fetch them again. The launcher's
# autoscaler needs boto3.
COPY pyproject.toml /opt/mmflow/
RUN case "$DEVICE" in \
        cpu) export UV_TORCH_BACKEND=cpu ;; \
        cuda) ;; \
        *) echo "DEVICE must be cpu or cuda" >&2; exit 1 ;; \
    esac \
    && uv pip install --requirements /opt/mmflow/pyproject.toml --extra cluster boto3
COPY . /opt/mmflow
RUN uv pip install --no-deps "/opt/mmflow[cluster]"

USER 1000
# Docker would make this folder root's when the launcher mounts the token in it.
RUN mkdir .ray
CMD ["bash"]
