#!/bin/bash
# Check the deployment files with the programs that will read them. Nothing is deployed: the
# manifests go to a throwaway API server on 127.0.0.1, never to a cluster of yours.
# Each checker must also refuse planted mistakes, so that a check that sees nothing fails.
set -euo pipefail

deploy=$(cd "$(dirname "$0")" && pwd)
tools=$(dirname "$deploy")/.tools
dask_kubernetes=2026.3.0
work=$(mktemp -d)
started=()
# The servers hold nothing of value, and a graceful stop can take a minute.
trap '{ kill -KILL "${started[@]}" || true; wait; } 2>/dev/null; rm -rf "$work"' EXIT

fail() { echo "validate.sh: $*" >&2; exit 1; }
have() { for program; do command -v "$program" >/dev/null || return 1; done; }

# accepts CHECK FILE
accepts() {
    "$1" "$deploy/$2" >"$work/output" 2>&1 || { cat "$work/output" >&2; fail "$2 is refused"; }
    echo "ok       $2"
}

# refuses CHECK FILE RIGHT WRONG
refuses() {
    local text copy=$work/planted/${2##*/}
    text=$(<"$deploy/$2")
    [[ $text == *"$3"* ]] || fail "$2 no longer holds '$3'; plant another mistake"
    mkdir -p "$work/planted"
    echo "${text/"$3"/"$4"}" >"$copy"
    if "$1" "$copy" >/dev/null 2>&1; then fail "$2 passes even with the mistake '$4'"; fi
    echo "caught   '$4' planted in $2"
}

check_script() { bash -n "$1"; }
check_compose() { "${compose[@]}" -f "$1" --profile job config --quiet; }
check_manifest() { kube apply --dry-run=server --validate=strict --warnings-as-errors -f "$1"; }
check_unit() {
    # systemd wants the program to exist, and a timer's service beside it.
    mkdir -p "$work/units"
    for unit in "$deploy"/systemd/*.service "$1"; do
        sed 's|^ExecStart=/opt/l1dist/bin/l1dist |ExecStart=/bin/true |' "$unit" \
            >"$work/units/${unit##*/}"
    done
    systemd-analyze verify --recursive-errors=no "$work/units/${1##*/}"
}

kube() { kubectl --kubeconfig "$work/kubeconfig" --cache-dir "$work/cache" "$@"; }

# Repeat a kubectl command until the starting server can answer it.
eventually() {
    local deadline=$((SECONDS + 120))
    until kube --request-timeout 30s "$@" >"$work/kubectl.log" 2>&1 </dev/null; do
        if ((SECONDS > deadline)); then
            tail "$work"/*.log >&2
            fail "the API server never answered 'kubectl $*'; the logs end as above"
        fi
        sleep 1
    done
}

install_kubernetes() {
    have etcd kube-apiserver kubectl || PATH=$tools/kubernetes/bin:$PATH
    if ! have etcd kube-apiserver kubectl; then
        have micromamba || fail "install micromamba, or etcd, kube-apiserver and kubectl"
        micromamba create --yes --quiet --prefix "$tools/kubernetes" --override-channels \
            --channel conda-forge etcd kubernetes-server kubernetes-client
    fi
    local wheel=$tools/dask-kubernetes-$dask_kubernetes pip=(python3 -m pip)
    crd=$wheel/dask_kubernetes/operator/deployment/helm/dask-kubernetes-operator/crds/daskjob.yaml
    if [[ ! -f $crd ]]; then
        "${pip[@]}" --version >/dev/null 2>&1 || pip=(uv pip)
        "${pip[@]}" install --quiet --no-deps --target "$wheel" "dask-kubernetes==$dask_kubernetes"
    fi
}

start_kubernetes() {
    local client peer api token
    read -r client peer api < <(python3 -c 'import socket
servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(3)]
print(*(server.getsockname()[1] for server in servers))')
    client=http://127.0.0.1:$client peer=http://127.0.0.1:$peer
    token=$(openssl rand -hex 16)
    echo "$token,validate,1,system:masters" >"$work/tokens.csv"
    openssl genrsa -out "$work/accounts.key" 2048 2>/dev/null

    etcd --data-dir "$work/etcd" --listen-client-urls "$client" --advertise-client-urls "$client" \
        --listen-peer-urls "$peer" --initial-advertise-peer-urls "$peer" \
        --initial-cluster "default=$peer" >"$work/etcd.log" 2>&1 &
    started+=($!)
    kube-apiserver --etcd-servers "$client" --bind-address 127.0.0.1 --secure-port "$api" \
        --advertise-address 127.0.0.1 --endpoint-reconciler-type none --cert-dir "$work/certs" \
        --token-auth-file "$work/tokens.csv" --authorization-mode RBAC \
        --service-cluster-ip-range 10.0.0.0/24 --service-account-issuer https://127.0.0.1 \
        --service-account-key-file "$work/accounts.key" \
        --service-account-signing-key-file "$work/accounts.key" >"$work/api.log" 2>&1 &
    started+=($!)

    cat >"$work/kubeconfig" <<END
apiVersion: v1
kind: Config
current-context: it
contexts: [{name: it, context: {cluster: it, user: it, namespace: l1dist}}]
users: [{name: it, user: {token: "$token"}}]
clusters:
  - name: it
    cluster: {server: "https://127.0.0.1:$api", certificate-authority: certs/apiserver.crt}
END
    eventually get --raw /readyz
    eventually create namespace l1dist
    eventually label namespace l1dist pod-security.kubernetes.io/warn=restricted
    eventually create -f "$crd"
    eventually get daskjobs
}

accepts check_script slurm.sbatch
refuses check_script slurm.sbatch "; then" "; than"

have systemd-analyze || fail "systemd-analyze is not on PATH; install systemd"
for file in "$deploy"/systemd/*; do accepts check_unit "systemd/${file##*/}"; done
refuses check_unit systemd/l1dist-nightly.service RestartSec= RestartSecs=
refuses check_unit systemd/l1dist-nightly.timer 02:00:00 25:00:00

compose=(docker compose)
"${compose[@]}" version >/dev/null 2>&1 || compose=(docker-compose)
if "${compose[@]}" version >/dev/null 2>&1; then
    accepts check_compose compose.yaml
    refuses check_compose compose.yaml replicas: replica:
else
    echo "skipped  compose.yaml: Docker Compose is not installed"
fi

install_kubernetes
start_kubernetes
for file in "$deploy"/kubernetes/*; do accepts check_manifest "kubernetes/${file##*/}"; done
refuses check_manifest kubernetes/cronjob.yaml "restartPolicy: Never" "restartPolicy: OnFailure"
refuses check_manifest kubernetes/cronjob.yaml "runAsNonRoot: true" "runAsNonRoot: false"
refuses check_manifest kubernetes/daskjob.yaml replicas: replica:
