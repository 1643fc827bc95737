#!/usr/bin/env bash
# Installs and starts one real cluster, runs a Python command beside it, and always stops it. Needs root on Debian.
#   run.sh ENGINE PYTHON ARGUMENT...      such as: run.sh slurm .venv/bin/python -m pytest tests/clusters
# ENGINE is slurm, slurm-accounting, htcondor, kubernetes, ray or gridengine.
# It fails where the host cannot carry the cluster.
set -euo pipefail
HERE=$(dirname "$(realpath "$0")") name=$1 python=$(realpath -s "$2")
ROOT=$(realpath "$HERE/../..") engine=${name%-*}
shift 2
cannot() { echo "$name cannot run here, because $*. To leave it out, give make a shorter CLUSTERS=\"...\"." >&2; exit 1; }

[ "$(id -u)" = 0 ] && command -v apt-get >/dev/null || cannot "it needs root on Debian"
unshare --net true 2>/dev/null || cannot "this host allows no network namespaces"
exec 8>/run/lock/pacecar-test-install; flock 8  # apt does not wait for another cluster's run
PATH=$PATH:/usr/sbin which ip nft >/dev/null || { apt-get -qq update && apt-get -qq install --no-install-recommends iproute2 nftables; }
[ "$engine" != kubernetes ] || command -v micromamba >/dev/null || cannot "it needs micromamba"
[ "$name" != slurm-accounting ] || export ACCOUNTING=1

top=$(mktemp -d /tmp/pc.XXXXXX); chmod 755 "$top"; dir=$top/c
trap '"$HERE/$engine.sh" down "$dir"; rm -rf "$top"' EXIT
trap 'exit 130' INT TERM
"$HERE/$engine.sh" install >"$top/install.log" 2>&1 || { tail -n 30 "$top/install.log"; exit 1; }
[ "$engine" != htcondor ] || dpkg -s python3-venv >/dev/null 2>&1 || apt-get -qq install python3-venv >/dev/null
exec 8>&-
export TEST_ENGINE=$engine TEST_FAULTS=$dir/faults

case $engine in
  slurm)
    EXTRA_CONF=$'PartitionName=short Nodes=node1 MaxTime=1\nPartitionName=graceful Nodes=node1 GraceTime=30' \
      "$HERE/slurm.sh" up "$dir"
    "$dir/run" "$python" "$@" ;;
  htcondor)
    # Its user cannot read root's Python, so the client is Debian's, on a copy of the project.
    client=/opt/htcondor-test/client
    "$python" -c 'import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], "optuna", "uv", sep="\n")' \
      <"$ROOT/pyproject.toml" >"$top/requirements.txt"
    if ! cmp -s "$top/requirements.txt" $client/requirements.txt; then
      /usr/bin/python3 -m venv $client
      $client/bin/pip install -q -c "$ROOT/constraints.txt" -r "$top/requirements.txt" hypothesis psutil pytest pytest-timeout 2>"$top/pip.log" || { cat "$top/pip.log"; exit 1; }
      cp "$top/requirements.txt" $client/
    fi
    # Jobs see an empty folder where the tests' files are, unless they say that they share files.
    cat >"$top/hide" <<END
#!/bin/sh
grep -q '^WantIOProxy = true' "\$_CONDOR_JOB_AD" || exec "\$@"
exec unshare --map-current-user --mount --keep-caps sh -c 'mount -t tmpfs none $dir/work && exec "\$@"' sh "\$@"
END
    chmod 755 "$top/hide"
    EXTRA_CONF=$'MACHINE_RESOURCE_tpu = 2\nPERIODIC_EXPR_INTERVAL = 2\nUSER_JOB_WRAPPER = '"$top/hide"$'\n'"${HTCONDOR_CONF:-}" \
      "$HERE/htcondor.sh" up "$dir"
    (cd "$ROOT" && cp -r src tests benchmarks pyproject.toml "$dir/work/" && chown -R condortest: "$dir/work")
    mkdir -m 1777 "$dir/work/tmp"; cd "$dir/work"
    "$dir/run" env PYTHONPATH="$dir/work/src" TMPDIR="$dir/work/tmp" $client/bin/python "$@" ;;
  kubernetes)
    "$HERE/kubernetes.sh" up "$dir" >/dev/null
    k() { "$dir/enter" kubectl "$@" >/dev/null; }
    k patch node 127.0.0.1 --subresource=status --type=merge -p '{"status": {"capacity": {"nvidia.com/gpu": "2", "example.com/tpu": "2"}}}'
    # The product gets the documented role and nothing else. The tests use the admin's context to play the cluster.
    k create namespace ml; k -n ml apply -f "$ROOT/docs/rbac.yaml"; k -n ml create serviceaccount submitter
    k -n ml create rolebinding pacecar --role=pacecar --serviceaccount=ml:submitter
    k config set-credentials submitter --token="$("$dir/enter" kubectl -n ml create token submitter --duration=2h)"
    k config set-context restricted --cluster=test --user=submitter
    "$dir/enter" "$python" "$@" ;;
  ray)
    "$HERE/ray.sh" up "$dir" >/dev/null
    # Only the client can import both Ray and pacecar.
    site=$("$dir/enter" python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
    "$dir/enter" env PYTHONPATH="$site" "$python" "$@" ;;
  gridengine)
    # The plug-in is built and installed as any package is, into a folder that goes with the cluster.
    "$python" -m pip install --quiet --disable-pip-version-check --no-deps --root-user-action=ignore \
      --target "$top/site" "$ROOT/examples/gridengine"
    "$HERE/gridengine.sh" up "$dir"
    "$dir/run" env PYTHONPATH="$top/site" "$python" "$@" ;;
esac
