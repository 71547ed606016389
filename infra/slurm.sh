#!/bin/bash
# From the project folder, with mmflow's environment active: sbatch slurm.sh [dvc repro's arguments]
#SBATCH --job-name=mmflow
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@180
set -euo pipefail

: "${SLURM_JOB_ID:?run this with sbatch}"
join_seconds=300
stop_seconds=50  # for each of the pipeline, the workers and the head, within --signal's 180
max_restarts=20

free_port() {
    python -c 'import socket; s = socket.socket(); s.bind(("", 0)); print(s.getsockname()[1])'
}

# Each attempt has its own token and port, so nothing left by an earlier one can join it.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
port=$(free_port)
RAY_ADDRESS=$(hostname):$port  # HOSTNAME holds Slurm's name for the node, which may not resolve
export RAY_ADDRESS RAY_AUTH_TOKEN RAY_AUTH_MODE=token
export RAY_USAGE_STATS_ENABLED=0 MLFLOW_DISABLE_TELEMETRY=true
export RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0  # no node outlives the others to take over work

# Other jobs may share a node, so no port or folder is fixed, and Ray is stopped by process id.
node() (
    scratch=$(mktemp -d /tmp/ray.XXXXXX)  # a site's TMPDIR can be too long for a socket's path
    trap 'rm -rf "$scratch"' EXIT
    ray start "$@" --block --temp-dir="$scratch" --num-cpus="$SLURM_CPUS_PER_TASK" \
        --object-store-memory=1000000000 --min-worker-port=0 --max-worker-port=0 \
        --dashboard-agent-listen-port=0 >/dev/null &
    trap 'kill $! 2>/dev/null; wait' TERM
    wait $!
)

await_nodes() {
    local said deadline=$((SECONDS + join_seconds)) count='import ray, sys
ray.init(logging_level="ERROR")
sys.exit(sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[1]))'
    until said=$(timeout 30 python -c "$count" "$1" 2>&1); do
        if ((SECONDS > deadline)) || ! kill -0 "$2" 2>/dev/null; then
            printf '%s\n' "$said" "Ray at $RAY_ADDRESS did not reach $1 node(s)." >&2
            exit 1
        fi
        sleep 2
    done
}

# DVC dies at once on SIGTERM while its stage is still stopping, so this waits for the whole group.
await_group() {
    local deadline=$((SECONDS + stop_seconds))
    while kill -0 -- "-$1" 2>/dev/null && ((SECONDS < deadline)); do sleep 1; done
    kill -KILL -- "-$1" 2>/dev/null || true
}

stop_group() {
    if kill -TERM -- "-$1" 2>/dev/null; then await_group "$1"; fi
}

head='' workers='' pipeline='' out_of_time=''
finish() {
    trap '' TERM USR1
    set +m
    [[ -z $pipeline ]] || stop_group "$pipeline"
    # srun would answer SIGTERM by killing its tasks outright, before they had tidied up.
    for step in $(squeue --noheader --steps --jobs="$SLURM_JOB_ID" --format=%i); do
        if [[ $step =~ \.[0-9]+$ ]]; then scancel --signal=TERM "$step" 2>/dev/null || true; fi
    done
    [[ -z $workers ]] || await_group "$workers"
    [[ -z $head ]] || stop_group "$head"
    if [[ $out_of_time ]] && ((${SLURM_RESTART_COUNT:-0} < max_restarts)); then
        echo "Nearly out of time. Requeueing, to resume from the last checkpoint."
        scontrol requeue "$SLURM_JOB_ID"
    fi
}
trap finish EXIT
trap 'exit 143' TERM
trap 'out_of_time=1; exit 143' USR1

set -m  # a process group for each background command
node --head --port="$port" --ray-client-server-port="$(free_port)" --include-dashboard=false \
    </dev/null &
head=$!
await_nodes 1 "$head"

if ((SLURM_JOB_NUM_NODES > 1)); then
    others=$((SLURM_JOB_NUM_NODES - 1))
    srun --nodes="$others" --ntasks="$others" --exclude="$SLURMD_NODENAME" --export=ALL \
        --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit \
        bash -c "$(declare -f node); trap : TERM; node --address=$RAY_ADDRESS" </dev/null &
    workers=$!
    await_nodes "$SLURM_JOB_NUM_NODES" "$workers"
fi
echo "Ray has $SLURM_JOB_NUM_NODES node(s), at $RAY_ADDRESS."

dvc repro "$@" </dev/null &
pipeline=$!
wait "$pipeline"
