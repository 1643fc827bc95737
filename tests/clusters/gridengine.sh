#!/bin/bash
# A one-machine Grid Engine cell for tests. Needs root.
#   gridengine.sh install     unpack Debian's packages under PREFIX; starts nothing
#   gridengine.sh up DIR      start it, all state under DIR
#   gridengine.sh down DIR    end the processes that `up` started, and with them all jobs
# Use it with `DIR/run qsub ...` (or `DIR/run pytest`). It has a network namespace and a host name of its own.
# The queue `all.q` has 8 slots, the parallel environment `smp`, and the consumables gpu=2 and tpu=2.
set -euo pipefail
PATH=$PATH:/usr/sbin
PREFIX=${PREFIX:-/opt/gridengine-test}
SHARE=$PREFIX/usr/share/gridengine
PROGRAMS=/usr/lib/gridengine  # compiled in, so the unpacked folder is mounted there, in the cell's namespace
ADDRESS=10.78.0.1  # on the namespace's loopback, since Grid Engine refuses a host at 127.0.0.1
die() { echo "gridengine.sh: $*" >&2; exit 1; }
born() { sed 's/.*) //' "/proc/$1/stat" 2>/dev/null | awk '$1 != "Z" {print $20}'; }
alive() { [ "$(born "$1")" = "$2" ]; }  # pid and start tick, so a reused pid is never hit
await() { local end=$((SECONDS + $1)); shift; until "$@"; do ((SECONDS < end)) || return 1; sleep 0.1; done; }
gone() { ! alive "$@"; }
quietly() { "$D/run" "$@" >>"$D/log/setup.out" 2>&1; }
has_load() { [[ $("$D/run" qhost 2>/dev/null) = *lx-* ]]; }

# The packages are unpacked and not installed, which would bring a mail server, a user and two services.
install() {
  mkdir -p $PROGRAMS
  [ -e "$PREFIX/.complete" ] && return
  await 300 apt-get -qq update
  DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 -qq install --no-install-recommends \
    libdb5.3 libhwloc15 libjemalloc2 libmunge2 libtirpc3
  local tmp deb
  umask 022; tmp=$(mktemp -d); chown _apt "$tmp"; trap "rm -rf '$tmp'" EXIT
  (cd "$tmp" && apt-get -qq download gridengine-{common,client,master,exec})
  for deb in "$tmp"/*.deb; do dpkg-deb -x "$deb" "$PREFIX"; done
  touch "$PREFIX/.complete"
}

start() {  # NAME COMMAND...
  local name=$1; shift
  setsid "$@" </dev/null >"$D/log/$name.out" 2>&1 &
  echo "$! $(born $!)" >"$D/pids/$name"
  disown
}

with() {  # KEY VALUE...: copies stdin, with these settings in place of its own
  local script=
  while (($#)); do script+="s|^$1 .*|$1 $2|;"; shift 2; done
  sed -e :a -e '/\\$/{N; s/\\\n//; ba}' -e "$script"
}

make_cell() {
  local common=$D/default/common arch
  arch=$("$SHARE/util/arch")
  mkdir -p "$common" "$D"/{bin,lib,utilbin,spool/{qmaster/job_scripts,execd,db}}
  ln -s "$SHARE/util" "$D/util"
  for part in bin lib utilbin; do ln -s "$PROGRAMS" "$D/$part/$arch"; done
  echo node1 >"$common/act_qmaster"
  with admin_user none spooling_params "$D/spool/db" binary_path "$D/bin" \
    qmaster_spool_dir "$D/spool/qmaster" <"$SHARE/default-bootstrap" >"$common/bootstrap"
  # Root may submit, since the tests' Python is root's.
  with execd_spool_dir "$D/spool/execd" min_uid 0 min_gid 0 mailer /bin/true administrator_mail none \
    load_report_time 00:00:02 <"$SHARE/default-configuration" >"$D/global"
  quietly spoolinit berkeleydb libspoolb "$D/spool/db" init
  quietly spooldefaults configuration "$D/global"
  quietly spooldefaults complexes "$SHARE/util/resources/centry"
  quietly spooldefaults usersets "$SHARE/util/resources/usersets"
  quietly spooldefaults managers root
}

change() { cat >"$D/change"; quietly qconf "$1" "$D/change"; }

configure() {
  await 30 quietly qconf -as node1 || die "sge_qmaster did not start"
  { "$D/run" qconf -sc; printf '%s INT <= YES JOB 0 0\n' "gpu gpu" "tpu tpu"; } | change -Mc
  "$D/run" qconf -ssconf | with schedule_interval 0:0:1 job_load_adjustments NONE | change -Msconf
  printf '%s\n' "pe_name smp" "slots 8" {user_lists,xuser_lists,start_proc_args,stop_proc_args,qsort_args}" NONE" \
    'allocation_rule $pe_slots' {control_slaves,accounting_summary}" FALSE" "job_is_first_task TRUE" \
    "urgency_slots min" | change -Ap
  printf '%s\n' "hostname node1" "complex_values gpu=2,tpu=2,mem_free=16G" \
    {load_scaling,user_lists,xuser_lists,projects,xprojects,usage_scaling,report_variables}" NONE" | change -Ae
  "$D/run" qconf -sq | with qname all.q hostlist node1 slots 8 pe_list smp load_thresholds NONE | change -Aq
}

up() {
  [ -z "$(ls -A "$D" 2>/dev/null)" ] || die "$D is not empty"
  umask 022; mkdir -p "$D"/{log,pids}
  trap 'tail -n 15 "$D"/log/* >&2; down' EXIT
  printf '%s\n' "127.0.0.1 localhost" "$ADDRESS node1" >"$D/hosts"
  start namespaces unshare --net --uts --mount sh -ec "ip link set lo up; ip addr add $ADDRESS/32 dev lo
    hostname node1; mount --bind '$D/hosts' /etc/hosts; mount --bind '$PREFIX$PROGRAMS' $PROGRAMS
    touch '$D/ready'; exec sleep infinity"
  cat >"$D/run" <<END
#!/bin/sh
export SGE_ROOT='$D' SGE_CELL=default SGE_QMASTER_PORT=6444 SGE_EXECD_PORT=6445 PATH="\$PATH:$PROGRAMS"
exec nsenter --net --uts --mount --target $! --wd="\$PWD" "\$@"
END
  chmod +x "$D/run"
  await 10 test -e "$D/ready" || die "it got no namespaces"
  make_cell
  # Each in a process namespace of its own: when its first process goes, no daemon and no job is left behind.
  local daemon=("$D/run" unshare --pid --mount-proc --kill-child bash -c '"$0"; sleep infinity & wait')
  start qmaster "${daemon[@]}" sge_qmaster
  configure
  start execd "${daemon[@]}" sge_execd
  await 60 has_load || die "sge_execd did not report"
  trap - EXIT
}

down() {
  local name pid tick child
  for name in execd qmaster namespaces; do
    [ -f "$D/pids/$name" ] || continue
    read -r pid tick <"$D/pids/$name"
    if [ -n "$tick" ] && alive "$pid" "$tick"; then
      child=$(ps -o pid= --ppid "$pid") || true  # a process namespace's first process
      kill -KILL ${child:-$pid}
      await 15 gone "$pid" "$tick" || kill -KILL "$pid"
    fi
    rm "$D/pids/$name"
  done
  rm -f "$D/run"
}

case ${1:-}:$# in
  install:1) install ;;
  up:2 | down:2) D=$(realpath -m "$2"); "$1" ;;
  *) die "usage: gridengine.sh install | up DIR | down DIR" ;;
esac
