#!/bin/bash
# One job on a Dask cluster of its own. From a folder that every node shares, with l1dist on PATH:
#   sbatch deploy/slurm.sbatch jobs/nightly.toml
#
# A task is one single-thread worker: the neighbour search uses one thread a process.
#SBATCH --job-name=l1dist
#SBATCH --ntasks=16
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=6G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

job=${1:?usage: sbatch slurm.sbatch JOB.toml [--set KEY=VALUE]...}
shift
# This script runs on the first node. Jobs that share a node need different ports.
host=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
port=${L1DIST_PORT:-$((20000 + SLURM_JOB_ID % 10000))}
address=tls://$host:$port

private=$(mktemp -d "$PWD/.l1dist-private.XXXXXX")
started=()
trap 'kill "${started[@]}" 2>/dev/null || true; wait; rm -rf "$private"' EXIT

# A Dask port runs any code that is sent to it, and other users can reach these nodes. So the
# cluster admits only holders of a key that is made for this job, in a folder that only you read.
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 30 \
    -subj /CN=l1dist -keyout "$private/key.pem" -out "$private/cert.pem"
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
export DASK_DISTRIBUTED__COMM__TLS__CA_FILE=$private/cert.pem
for role in SCHEDULER WORKER CLIENT; do
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__CERT=$private/cert.pem"
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__KEY=$private/key.pem"
done
export DASK_L1DIST__TIMEOUT=${DASK_L1DIST__TIMEOUT:-300s} # imports from a shared disk are slow
export MALLOC_ARENA_MAX=1 GLIBC_TUNABLES=glibc.malloc.hugetlb=1

# Two thirds of a task's memory, which leaves room for the scheduler and the driver. With --mem,
# that is a share of the node with most tasks; their counts are listed as in "8(x2),4".
tasks=$(tr , '\n' <<<"${SLURM_TASKS_PER_NODE:-${SLURM_NTASKS:-1}}" | cut -d '(' -f 1 | sort -n | tail -n 1)
per_cpu=$((${SLURM_MEM_PER_CPU:-0} * ${SLURM_CPUS_PER_TASK:-1}))
memory=$((per_cpu ? per_cpu : ${SLURM_MEM_PER_NODE:-0} / tasks))
limit=auto # --mem=0 is all of the node, which Dask shares out by core
if ((memory)); then limit=$((memory * 2 / 3))MiB; fi

# Dask imports modules from its folders, which another user could make first in a node's /tmp.
export DASK_TEMPORARY_DIRECTORY=$private
dask scheduler --protocol tls --host "$host" --port "$port" --dashboard-address 127.0.0.1:8787 &
started+=($!)
srun --kill-on-bad-exit=0 dask worker "$address" --protocol tls --nthreads 1 \
    --memory-limit "$limit" --local-directory "$private" --dashboard-address 127.0.0.1:0 &
started+=($!)

status=0
l1dist run "$job" --set "dask.scheduler=$address" "$@" || status=$?

# Exit 75 is temporary, and the same command resumes.
if ((status == 75 && ${SLURM_RESTART_COUNT:-0} < 3)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
